// Keeps the page's verdicts and the server's alike. A change waits in the browser's storage until it is on the disk.
// All of a run's tabs share those changes, so they outlive a reload, a closed tab and a restart of the server.

const POLL_MS = 1000;
const TYPING_MS = 700;
const VERDICT_PATIENCE_MS = 10_000;

// What a review says of an item, in a form that can be compared.
const standingOf = (review) => [review?.correct ?? null, review?.error_type ?? null, review?.note || null];
const reviewOf = ([correct, error_type, note]) => ({ correct, error_type, note });
const sameStanding = (a, b) => JSON.stringify(standingOf(a)) === JSON.stringify(standingOf(b));

class Outbox {
  // `id` names the run. `onChange` is called when the verdicts or `fault` change, and `onRefusal` when a change was not taken.
  constructor(id, run, onChange, onRefusal) {
    Object.assign(this, { prefix: `outbox:${id}:`, run, onChange, onRefusal, waiting: [], fault: null, next: 0, wake: () => {} });
    this.known = null; // by row, the verdicts that this tab began with, gave, or was told of in a refusal
    this.gather();
    addEventListener("beforeunload", (event) => this.waiting.length && event.preventDefault());
  }

  // Takes up the changes that other tabs have stored, and drops those that they have sent.
  gather() {
    const stored = recallAll("localStorage", this.prefix);
    const kept = this.waiting.filter((change) => !change.stored || stored.has(change.id));
    const known = new Set(kept.map(({ id }) => id));
    const added = [...stored.values()].filter(({ id }) => !known.has(id));
    const dropped = kept.length < this.waiting.length;
    for (const change of added) Object.assign(change, { stored: true, row: this.run.ids.indexOf(change.item) });
    this.waiting = [...kept, ...added].sort((a, b) => a.order - b.order);
    for (const { row, review } of this.waiting) if (row >= 0) this.run.verdicts.set(row, review);
    if (dropped) this.next = 0; // the news of their items was passed over while they waited
    return dropped || added.length > 0;
  }

  // What a change means to replace. Another tab's verdict may have come just before the key was pressed, so a new verdict
  // replaces it only at the second try.
  replaced(row, typed) {
    const shown = this.run.verdicts.get(row);
    if (typed || !verdictWord(shown)) return standingOf(shown);
    return standingOf({ ...this.known?.get(row), note: shown.note });
  }

  // A note that is being `typed` goes a little later, as one change.
  put(row, review, typed = false) {
    const { run } = this;
    const replaced = this.replaced(row, typed); // before `gather` brings what the page has not shown
    if (!typed) this.known?.set(row, review);
    this.gather();
    const last = this.waiting.at(-1);
    const continues = typed && last?.row === row && Date.now() < last.due;
    const replaces = continues ? last.replaces : replaced;
    const order = Math.max(Date.now(), (last?.order ?? 0) + 1);
    const due = typed ? Date.now() + TYPING_MS : 0;
    const change = { id: crypto.randomUUID(), order, due, row, item: run.ids[row], mark: run.marks[row], review, replaces };
    if (continues) this.drop(last);
    change.stored = remember("localStorage", this.prefix + change.id, change);
    this.waiting.push(change);
    run.verdicts.set(row, review);
    this.onChange();
    if (!typed) this.hurry();
  }

  drop(change) {
    this.waiting = this.waiting.filter((one) => one !== change);
    forget("localStorage", this.prefix + change.id);
  }

  hurry() {
    for (const change of this.waiting) change.due = 0;
    this.wake();
  }

  get due() {
    return this.waiting.length > 0 && Date.now() >= this.waiting[0].due;
  }

  // One request at a time, so that the changes arrive in order and no answer is older than the one before.
  async serve() {
    for (;;) {
      const fault = this.fault;
      if (this.gather()) this.onChange();
      try {
        await (this.due ? this.send() : this.fetchNews());
        this.fault = null;
      } catch (error) {
        this.fault = error.message;
      }
      if (this.fault !== fault) this.onChange();
      if (this.due && !this.fault) continue;
      await new Promise((done) => setTimeout((this.wake = done), POLL_MS));
    }
  }

  // The server answers with what stands, which is another tab's verdict if this one had not seen it.
  // It takes each change once, however many tabs send it, and however often.
  async send() {
    const [change] = this.waiting;
    const { id, item, mark, review, replaces, row } = change;
    const body = { change: id, item_id: item, answer_mark: mark, ...reviewOf(standingOf(review)), replaces };
    const stands = await request("verdicts", body, VERDICT_PATIENCE_MS).catch((error) => {
      if (error.status !== 400) throw error;
      this.next = 0;
      return { why: error.message };
    });
    this.gather();
    const refused = stands.why || !sameStanding(stands, review);
    if (refused && this.waiting.includes(change)) {
      this.known?.set(row, stands);
      this.onRefusal(change, stands.why);
    }
    this.drop(change);
    this.take(row, reviewOf(standingOf(stands)));
    this.onChange();
  }

  async fetchNews() {
    const { next, changes } = await request(`verdicts/${this.next}`, null, VERDICT_PATIENCE_MS);
    const news = changes.filter(([row, review]) => !sameStanding(review, this.run.verdicts.get(row)));
    this.next = next;
    for (const [row, review] of news) this.take(row, review);
    this.known ??= new Map(this.run.verdicts);
    if (news.length) this.onChange();
  }

  take(row, review) {
    if (row >= 0 && !this.waiting.some((change) => change.row === row)) this.run.verdicts.set(row, review);
  }
}
