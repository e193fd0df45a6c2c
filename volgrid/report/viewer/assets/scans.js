// The list of scans by subject and visit, and its search.

const PAGE = 200;

const visitOf = (key) => key.slice(0, key.lastIndexOf("/"));
const sequenceOf = (key) => key.slice(key.lastIndexOf("/") + 1);
const sessionOf = (key) => key.split("/")[1];
const subjectOf = (key) => key.split("/")[0];
const metadata = ({ kind, modality, ...fields }) => Object.entries(fields).map(([name, value]) => `${name}=${value}`);

class ScanList {
  constructor(onOpen) {
    Object.assign(this, { onOpen, scans: [], found: [], key: null });
    byId("search").addEventListener("input", () => this.refresh());
    byId("search").addEventListener("entered", () => this.found.length && this.at < 0 && onOpen(this.found[0].key));
  }

  async load() {
    this.scans = (await request("scans")).map(([key, fields]) => ({ key, fields }));
    this.refresh();
  }

  get at() {
    return this.found.findIndex(({ key }) => key === this.key);
  }

  // A term with "=" is a whole field, so that age=4 does not find age=40.
  refresh() {
    const terms = searchTerms().map((term) => (/.=./.test(term) ? ` ${term} ` : term));
    const text = ({ key, fields }) => folded(` ${key} ${Object.entries(fields).map((pair) => pair.join("=")).join(" ")} `);
    this.found = this.scans.filter((scan) => terms.every((term) => (scan.text ??= text(scan)).includes(term)));
    byId("count").textContent = `${counted(this.found.length)} of ${counted(this.scans.length)} scans`;
    this.mark(this.key);
  }

  mark(key) {
    this.key = key;
    this.draw(Math.floor(Math.max(this.at, 0) / PAGE) * PAGE);
  }

  step(by) {
    const scan = this.found[this.at + by];
    if (scan) this.onOpen(scan.key);
  }

  // The keys of that kind that the subject has, with the visit's own first.
  beside(key, kind) {
    const keys = this.scans.filter((scan) => subjectOf(scan.key) === subjectOf(key) && scan.fields.kind === kind);
    return keys.map((scan) => scan.key).sort((a, b) => (visitOf(b) === visitOf(key)) - (visitOf(a) === visitOf(key)));
  }

  // Where a scan stands in the store, which has a subject's visits in the order of their names.
  rank(key) {
    return this.scans.findIndex((scan) => scan.key === key);
  }

  draw(first) {
    const turn = (text, to) => html("li", {}, html("button", { click: () => this.draw(to) }, text));
    const visits = [...Map.groupBy(this.found.slice(first, first + PAGE), ({ key }) => visitOf(key))];
    const scrolled = first === this.first ? byId("list").scrollTop : 0;
    this.first = first;
    byId("list").replaceChildren(
      ...(first ? [turn(`Previous ${PAGE}`, first - PAGE)] : []),
      ...visits.map(([visit, scans]) => this.visit(visit, scans)),
      ...(first + PAGE < this.found.length ? [turn(`Next ${PAGE}`, first + PAGE)] : []),
    );
    showCurrent(byId("list"), scrolled);
  }

  // Its heading has the metadata that all its scans share.
  visit(name, scans) {
    const shared = scans.map(({ fields }) => metadata(fields)).reduce((a, b) => a.filter((one) => b.includes(one)));
    const heading = html("h3", { title: [name, ...shared].join("\n") }, name, html("small", {}, shared.join(", ")));
    return html("li", {}, heading, scans.map((scan) => this.entry(scan)));
  }

  entry({ key, fields }) {
    const click = () => {
      byId("stage").focus({ preventScroll: true });
      this.onOpen(key);
    };
    const current = key === this.key ? { "aria-current": "true" } : { tabindex: -1 };
    const tag = fields.kind === "mask" ? "mask" : (fields.modality ?? "");
    const title = [key, ...metadata(fields)].join("\n");
    return html("button", { click, title, ...current }, html("span", {}, sequenceOf(key)), html("small", {}, tag));
  }
}
