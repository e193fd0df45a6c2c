// Keeps the page's verdicts and the server's alike. A change waits here, through a reload too, until it is on the disk.

const POLL_MS = 1000;
const TYPING_MS = 700;

// What a review says of an item, in a form that can be compared.
const standingOf = (review) => [review?.correct ?? null, review?.error_type ?? null, review?.note || null];
const sameStanding = (a, b) => JSON.stringify(standingOf(a)) === JSON.stringify(standingOf(b));

class Outbox {
  // `onChange` is called when the verdicts or `fault` change, and `onRefusal` when a change was not taken.
  constructor(run, onChange, onRefusal) {
    const waiting = recall("sessionStorage", location.pathname) ?? [];
    Object.assign(this, { run, onChange, onRefusal, waiting, fault: null, next: 0, wake: () => {} });
    for (const { row, review } of waiting) run.verdicts.set(row, review);
    addEventListener("beforeunload", (event) => this.waiting.length && event.preventDefault());
  }

  // A note that is being `typed` goes a little later, as one change.
  put(row, review, typed = false) {
    const last = this.waiting.at(-1);
    if (typed && last?.row === row && !last.sent) last.review = review;
    else this.waiting.push({ row, review, replaces: standingOf(this.run.verdicts.get(row)) });
    this.run.verdicts.set(row, review);
    this.changed();
    if (typed) this.typedAt = performance.now();
    else this.hurry();
  }

  hurry() {
    this.typedAt = -Infinity;
    this.wake();
  }

  changed() {
    remember("sessionStorage", location.pathname, this.waiting);
    this.onChange();
  }

  get due() {
    return this.waiting.length > (performance.now() - this.typedAt < TYPING_MS ? 1 : 0);
  }

  // One request at a time, so that the changes arrive in order and no answer is older than the one before.
  async serve() {
    for (;;) {
      const fault = this.fault;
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
  async send() {
    const change = Object.assign(this.waiting[0], { sent: true });
    const [correct, error_type, note] = standingOf(change.review);
    const body = { item_id: this.run.ids[change.row], correct, error_type, note, replaces: change.replaces };
    const stands = await request("verdicts", body).catch((error) => {
      if (error.status !== 400) throw error;
      return { correct: change.replaces[0], error_type: change.replaces[1], note: change.replaces[2], why: error.message };
    });
    this.waiting.shift();
    if (!sameStanding(stands, change.review)) this.onRefusal(change.row, change.review, stands.why);
    this.take(change.row, stands);
    this.changed();
  }

  async fetchNews() {
    const { next, changes } = await request(`verdicts/${this.next}`);
    const news = changes.filter(([row, review]) => !sameStanding(review, this.run.verdicts.get(row)));
    this.next = next;
    for (const [row, review] of news) this.take(row, review);
    if (news.length) this.onChange();
  }

  take(row, review) {
    if (!this.waiting.some((change) => change.row === row)) this.run.verdicts.set(row, review);
  }
}
