// The words about one item: its id, scores, question, answer and verdict, and how the other runs did on it.

// A review has its own bar for the verdict and the note.
function showItem(run, row, item) {
  const verdict = byId("verdicts") ? null : run.verdicts.get(row);
  const texts = { ...(verdict?.note && { Note: verdict.note }), ...item.texts };
  const facts = Object.entries({ ...(verdictWord(verdict) && { Verdict: described(verdict) }), ...item.facts, Status: words(decoded(run.groups.status, row) ?? "") });
  byId("item-id").textContent = run.ids[row];
  byId("links").replaceChildren(...[viewerLink(run, row)].flat());
  byId("reason").hidden = !run.reasons?.[row];
  byId("reason").textContent = `${reasonHeading(run, row)} ${run.reasons?.[row] ?? ""}`;
  byId("notes").replaceChildren(...noteList(item.notes));
  byId("facts").replaceChildren(...factList(facts));
  byId("texts").replaceChildren(
    ...Object.entries(texts).flatMap(([heading, text]) => [html("h4", {}, heading), html("pre", {}, text || " ")]),
  );
}

// A label's worst case has a reason too, although it may be among the run's best items.
function reasonHeading(run, row) {
  const amongTheWorst = run.examples.some(([example, kind]) => example === row && kind === "worst");
  return amongTheWorst ? "Why it is among the worst:" : `The lowest score for ${decoded(run.labels, row) || "a finding without a name"}.`;
}

function showSameItem(runs, current, id, onChoose) {
  const buttons = runs.flatMap((run) => {
    const row = run.ids.indexOf(id);
    const attributes = { "aria-pressed": run === current, click: () => onChoose(run) };
    return row < 0 ? [] : [html("button", attributes, `${run.name}: ${percent(run.scores[row])}`)];
  });
  byId("same").replaceChildren(...(buttons.length > 1 ? buttons : []));
}

// Where the list lies above the item, as on a phone, this scrolls to the item's beginning.
function revealItem() {
  const stacked = byId("listing").offsetLeft === byId("item").offsetLeft;
  if (!stacked) return;
  const header = document.querySelector("header");
  const covered = getComputedStyle(header).position === "sticky" ? header.offsetHeight : 0;
  scrollBy(0, byId("item").getBoundingClientRect().top - covered);
}
