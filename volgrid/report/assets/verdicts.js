// A person's verdicts. One counts as given only once the server has it on disk.

class Verdicts {
  constructor(list) {
    Object.assign(this, { list, ready: null, keys: { n: () => byId("note").focus() } });
    for (const button of byId("verdicts").querySelectorAll("button")) {
      const give = () => this.give(JSON.parse(button.dataset.correct), button.dataset.error ?? null);
      button.addEventListener("click", give);
      this.keys[button.dataset.key] = (event) => event.repeat || give();
    }
  }

  // Until its item is on the screen, a row takes no verdict.
  wait() {
    this.ready = null;
  }

  show(row, item) {
    const verdict = this.list.verdicts.get(row);
    const reason = verdict?.error_type ? ` (${words(verdict.error_type)})` : "";
    const standing = verdict ? `Your verdict: ${verdict.correct ? "correct" : "wrong"}${reason}.` : "No verdict yet.";
    byId("standing").textContent = standing + (item.counts === false ? " A verdict on this item changes no score." : "");
    byId("note").value = verdict?.note ?? "";
    this.ready = item.failed ? null : { row, item };
  }

  async give(correct, errorType) {
    if (!this.ready) return;
    const { list, ready } = this;
    const id = list.run.ids[ready.row];
    this.wait();
    try {
      const saved = await request("verdicts", { item_id: id, correct, error_type: errorType, note: byId("note").value });
      if (correct === null) list.verdicts.delete(ready.row);
      else list.verdicts.set(ready.row, saved);
    } catch (error) {
      byId("saved").className = "note";
      byId("saved").textContent = `Not saved. ${error.message}`;
      if (list.row === ready.row) this.ready = ready;
      return;
    }
    byId("saved").className = "quiet";
    byId("saved").textContent = `Saved for ${id}. ${counted(list.verdicts.size)} in all.`;
    if (list.row === ready.row && correct !== null && list.step(1)) return;
    list.draw();
    if (list.row === ready.row) this.show(ready.row, ready.item);
  }
}
