// The words about one item: its id, scores, question, answer and verdict, and how the other runs did on it.

// A review has its own bar for the verdict and the note.
function showItem(run, row, item) {
  const verdict = byId("verdicts") ? null : run.verdicts.get(row);
  const texts = { ...(verdict?.note && { Note: verdict.note }), ...item.texts };
  const facts = Object.entries({ ...(verdictWord(verdict) && { Verdict: described(verdict) }), ...item.facts, Status: words(decoded(run.groups.status, row) ?? "") });
  byId("item-id").textContent = run.ids[row];
  byId("links").replaceChildren(...[viewerLink(run, row)].flat());
  byId("reason").hidden = !run.reasons?.[row];
  byId("reason").textContent = `Why it is among the worst: ${run.reasons?.[row] ?? ""}`;
  byId("notes").replaceChildren(...noteList(item.notes));
  byId("facts").replaceChildren(...factList(facts));
  byId("texts").replaceChildren(
    ...Object.entries(texts).flatMap(([heading, text]) => [html("h4", {}, heading), html("pre", {}, text || " ")]),
  );
}

function showSameItem(runs, current, id, onChoose) {
  const buttons = runs.flatMap((run) => {
    const row = run.ids.indexOf(id);
    const attributes = { "aria-pressed": run === current, click: () => onChoose(run) };
    return row < 0 ? [] : [html("button", attributes, `${run.name}: ${percent(run.scores[row])}`)];
  });
  byId("same").replaceChildren(...(buttons.length > 1 ? buttons : []));
}
