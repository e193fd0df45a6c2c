// Giving verdicts. A key counts at once, for the item that the list is on, however slowly its pictures come.

const DOUBLE_CLICK_MS = 400;

// A verdict opens the next item, so the second half of a double click, or a held Enter, would judge that one unseen.
function ignoreRepeatedPresses(bar) {
  let last = -Infinity;
  const click = (event) => {
    const byPointer = event.detail > 0;
    if (!byPointer || !event.target.closest("[data-key]")) return;
    // The time is for phones that count each tap as a first click.
    if (event.detail > 1 || event.timeStamp - last < DOUBLE_CLICK_MS) event.stopPropagation();
    else last = event.timeStamp;
  };
  bar.addEventListener("click", click, { capture: true });
  bar.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
}

class Verdicts {
  // `noted` is the row that a note is for: the one just marked, until the person moves by themselves.
  // The list is `finished` from a verdict on its last item until then too, and takes no other meanwhile.
  constructor(id, list, run) {
    const history = recall("sessionStorage", `${location.pathname}undo`) ?? [];
    Object.assign(this, { list, run, history, noted: null, counts: true, finished: false });
    this.outbox = new Outbox(id, run, () => this.refresh(), (...refusal) => this.refused(...refusal));
    this.buttons = byId("verdicts").querySelectorAll("[data-correct]");
    this.keys = { n: () => byId("note").focus(), u: (event) => event.repeat || this.undo() };
    for (const { dataset } of this.buttons) {
      this.keys[dataset.key] = (event) => event.repeat || this.give(JSON.parse(dataset.correct), dataset.error ?? null);
    }
    ignoreRepeatedPresses(byId("verdicts"));
    byId("note").addEventListener("input", ({ target }) => this.change(this.noted, { note: target.value }, true));
    byId("note").addEventListener("blur", () => this.outbox.hurry());
    byId("this-item").addEventListener("click", () => {
      this.opened();
      byId("note").focus();
    });
  }

  change(row, changes, typed) {
    this.outbox.put(row, { ...this.run.verdicts.get(row), ...changes }, typed);
  }

  give(correct, error_type) {
    const { row } = this.list;
    if (row === null || this.finished) return;
    const [was, wasType] = standingOf(this.run.verdicts.get(row));
    this.history.push({ row, before: { correct: was, error_type: wasType }, after: { correct, error_type } });
    this.change(row, { correct, error_type });
    this.finished = correct !== null && !this.list.step(1);
    this.noted = row;
    this.refresh();
    revealItem();
  }

  // Puts back what the last verdict replaced, and returns to its item. The note stays.
  undo() {
    const last = this.history.pop();
    if (!last) return;
    const stands = this.run.verdicts.get(last.row);
    if (sameStanding({ ...stands, note: null }, last.after)) this.change(last.row, last.before);
    else this.alert(`${this.run.ids[last.row]} has been changed in another tab, so there is nothing to undo.`);
    this.list.open(last.row);
    revealItem();
  }

  refused({ item, row, review }, why) {
    const note = review.note ? ` Your note was: ${review.note}` : "";
    const reason = why ?? "Another tab changed this item first, and that stands. To replace it, give yours again.";
    this.alert(`“${described(review)}” was not saved for ${item}. ${reason}${note}`, row < 0 ? undefined : row);
  }

  alert(text, row) {
    const click = () => {
      notice.remove();
      if (row !== undefined) this.list.open(row);
    };
    const notice = html("p", { class: "note" }, `${text} `, html("button", { click }, row === undefined ? "Close" : "Show it"));
    byId("alerts").append(notice);
  }

  opened() {
    Object.assign(this, { noted: this.list.row, counts: true, finished: false });
    this.refresh();
  }

  // Whether a verdict on the open item would change a score.
  tell(counts) {
    this.counts = counts !== false;
    this.refresh();
  }

  refresh() {
    const { run, list, outbox, noted } = this;
    if (!list.rows) return;
    const done = [...run.verdicts.values()].filter(verdictWord).length;
    const left = run.waiting.filter((row) => !verdictWord(run.verdicts.get(row))).length;
    const needed = run.waiting.length ? `, and ${counted(left)} of ${counted(run.waiting.length)} still need one` : "";
    byId("progress").value = run.waiting.length ? 1 - left / run.waiting.length : done / run.ids.length;
    byId("done").textContent = `${counted(done)} of ${counted(run.ids.length)} have a verdict${needed}.`;

    const unsaved = outbox.waiting.length;
    const saving = outbox.fault ? `Not saved: ${unsaved}. Trying again. ${outbox.fault}` : `Saving ${unsaved}…`;
    byId("saved").textContent = unsaved ? saving : (outbox.fault ?? "All saved.");
    byId("saved").classList.toggle("pending", Boolean(unsaved || outbox.fault));

    const skipped = this.finished && list.rows.filter((row) => !verdictWord(run.verdicts.get(row))).length;
    const state = skipped ? `That was the last item, but ${counted(skipped)} in this list have no verdict.` : "This list is done.";
    write(byId("finished"), this.finished ? `${state} To change the last verdict, press U or choose its item.` : "");
    for (const button of this.buttons) button.disabled = this.finished;

    const own = run.verdicts.get(list.row);
    const standing = verdictWord(own) ? `Your verdict: ${described(own)}.` : "No verdict yet.";
    byId("standing").textContent = standing + (this.counts ? "" : " A verdict on this item changes no score.");
    byId("noted").textContent = noted === list.row ? "Note on this item" : `Note on ${run.ids[noted]}, just marked`;
    byId("this-item").hidden = noted === list.row;
    byId("undo").disabled = !this.history.length;
    const note = run.verdicts.get(noted)?.note ?? "";
    if (byId("note").value !== note) byId("note").value = note;
    remember("sessionStorage", `${location.pathname}undo`, this.history.slice(-100));
    list.redrawVerdicts();
  }
}
