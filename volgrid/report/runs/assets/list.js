// The list of items: its filters, its search and its order.

const PAGE = 100;
const KINDS = ["worst", "best", "random"];
const WORST_OF_LABEL = "label's worst"; // the kind of an example that is none of those

class ItemList {
  // Each run's `verdicts` are a Map by row.
  constructor(runs, reviewing, onOpen) {
    Object.assign(this, { runs, reviewing, onOpen, chosen: new Map(), row: null });
    // A search opens its first match, and emptying it leaves the open item open.
    byId("search").addEventListener("input", () => this.refresh(searchTerms().length ? -1 : (this.row ?? -1)));
    byId("export").addEventListener("click", () => exportCsv(this.run, this.rows));
  }

  // The run, the menus, the search and the item, as the address keeps them.
  get place() {
    const menus = [...this.chosen].map(([name, option]) => [`menu.${name}`, option]);
    const run = this.runs.length > 1 ? this.run.name : null;
    return { run, item: this.run.ids[this.row], search: byId("search").value, ...Object.fromEntries(menus) };
  }

  // Without a place, a review starts on the first item that needs a verdict, or else that has none.
  restore({ run: name, item, search = "", ...others }) {
    const run = this.runs.find((one) => one.name === name) ?? this.runs[0];
    const menus = Object.entries(others).filter(([key]) => key.startsWith("menu."));
    const open = (row) => !verdictWord(run.verdicts.get(row));
    this.chosen = new Map(menus.map(([key, option]) => [key.slice("menu.".length), option]));
    byId("search").value = search;
    if (this.reviewing && item === undefined && !search && !menus.length) {
      if (run.waiting.some(open)) this.chosen.set("Show", "needing a verdict");
      else if (run.worstByLabel.length) this.chosen.set("Order", "lowest score");
      else item = run.ids.find((_, row) => open(row));
    }
    this.showRun(run, item);
  }

  // Changes the run, and stays on the same item if that run has it.
  showRun(run, id = this.run?.ids[this.row]) {
    Object.assign(this, { run, kinds: new Map(run.examples), waiting: new Set(run.waiting) });
    byId("cut").hidden = !run.cutAt;
    byId("cut").textContent = `The list, the search and the CSV have only the first ${counted(run.cutAt ?? 0)} characters of each text.`;
    this.menus = this.choices().map(([name, options]) => this.menu(name, options));
    const menus = this.menus.map(({ name, select }) => html("label", {}, name, select));
    if (this.runs.length > 1) {
      const options = this.runs.map((one) => html("option", one === run ? { selected: "" } : {}, one.name));
      const change = (event) => this.showRun(this.runs[event.target.selectedIndex]);
      menus.unshift(html("label", {}, "Run", html("select", { change, name: "Run" }, options)));
    }
    const focused = byId("choices").contains(document.activeElement);
    byId("choices").replaceChildren(...menus);
    if (focused) byId("choices").querySelector("select").focus();
    this.refresh(run.ids.indexOf(id));
  }

  // Each menu has a name and options. An option has a text, and takes the rows to those to list.
  choices() {
    const { run, kinds, waiting } = this;
    const all = ["all", (rows) => rows];
    const where = (text, test) => [text, (rows) => rows.filter(test)];
    const by = (text, key) => [text, (rows) => rows.sort((a, b) => key(a) - key(b))];
    const judged = (row) => verdictWord(run.verdicts.get(row));
    const shows = this.reviewing
      ? [
          where("needing a verdict", (row) => waiting.has(row) && !judged(row)),
          where("without a verdict", (row) => !judged(row)),
          where("with a verdict", judged),
        ]
      : KINDS.map((kind) => where(kind, (row) => kinds.get(row) === kind));
    const worstOfLabels = new Set(run.worstByLabel);
    if (worstOfLabels.size) shows.push(where("each label's worst", (row) => worstOfLabels.has(row)));
    const causes = Object.entries(run.causes).map(([cause, rows]) => {
      const members = new Set(rows);
      return where(words(cause), (row) => members.has(row));
    });
    const groups = Object.entries(run.groups)
      .filter(([, { values }]) => values.length > 1)
      .map(([name, { values, codes }]) => [
        name === "qa_type" ? "Question type" : name[0].toUpperCase() + words(name).slice(1),
        [all, ...values.map((value, code) => where(words(value), (row) => codes[row] === code))],
      ]);
    const examples = KINDS.toSpliced(1, 0, WORST_OF_LABEL).flatMap((kind) => run.examples.filter((example) => example[1] === kind));
    const places = new Map(examples.map(([row], place) => [row, place]));
    const orders = [
      ...(places.size ? [by("examples first", (row) => places.get(row) ?? places.size)] : []),
      ["as in the file", (rows) => rows],
      by("lowest score", (row) => run.scores[row] ?? Number.MAX_VALUE),
      by("highest score", (row) => -(run.scores[row] ?? -Number.MAX_VALUE)),
    ];
    return [["Show", [all, ...shows]], ...(causes.length ? [["Cause", [all, ...causes]]] : []), ...groups, ["Order", orders]];
  }

  menu(name, options) {
    const select = html("select", { name }, options.map(([text]) => html("option", {}, text)));
    select.selectedIndex = Math.max(0, options.findIndex(([text]) => text === this.chosen.get(name)));
    select.addEventListener("change", () => {
      this.chosen.set(name, options[select.selectedIndex][0]);
      this.refresh();
    });
    return { name, select, options };
  }

  // Lists the rows that pass, and opens `wanted`, or else the first of them.
  refresh(wanted = -1) {
    const { run } = this;
    const terms = searchTerms();
    let rows = [...run.ids.keys()];
    if (terms.length) {
      const columns = [run.ids, ...Object.values(run.texts)];
      const text = (row) => [...columns.map((column) => column[row]), decoded(run.labels, row)].join("\n");
      run.searched ??= rows.map((row) => folded(text(row)));
      rows = rows.filter((row) => terms.every((term) => run.searched[row].includes(term)));
    }
    this.rows = this.menus.reduce((kept, { select, options }) => options[select.selectedIndex][1](kept), rows);
    byId("count").textContent = `${counted(this.rows.length)} of ${counted(run.ids.length)} items`;
    this.open(wanted >= 0 ? wanted : (this.rows[0] ?? null));
  }

  open(row) {
    this.row = row;
    this.draw(Math.floor(Math.max(this.rows.indexOf(row), 0) / PAGE) * PAGE);
    this.onOpen(this.run, row);
  }

  step(by) {
    const row = this.rows[this.rows.indexOf(this.row) + by];
    if (row !== undefined) this.open(row);
    return row !== undefined;
  }

  draw(first = this.first) {
    const list = byId("list");
    const turn = (text, to) => html("li", {}, html("button", { click: () => this.draw(to) }, text));
    const scrolled = first === this.first ? list.scrollTop : 0;
    this.first = first;
    list.replaceChildren(
      ...(first ? [turn(`Previous ${PAGE}`, first - PAGE)] : []),
      ...this.rows.slice(first, first + PAGE).map((row) => this.entry(row)),
      ...(first + PAGE < this.rows.length ? [turn(`Next ${PAGE}`, first + PAGE)] : []),
    );
    showCurrent(list, scrolled);
  }

  // The entries stay in place, so that a click that has begun on one is not lost.
  redrawVerdicts() {
    for (const tags of byId("list").querySelectorAll("[data-row]")) tags.textContent = this.tags(Number(tags.dataset.row));
  }

  tags(row) {
    const verdict = { correct: "✓ correct", wrong: "✗ wrong" }[verdictWord(this.run.verdicts.get(row))];
    const status = decoded(this.run.groups.status, row);
    return [verdict, this.kinds.get(row), status !== "read" && words(status ?? "")].filter(Boolean).join(", ");
  }

  entry(row) {
    const { run } = this;
    const click = () => {
      byId("explorer").focus({ preventScroll: true });
      this.open(row);
    };
    const button = html(
      "button",
      { click, title: run.ids[row], ...(row === this.row ? { "aria-current": "true" } : { tabindex: -1 }) },
      html("span", {}, (run.texts.question ?? run.texts.sentence)?.[row]?.slice(0, 200) || decoded(run.labels, row) || run.ids[row]),
      html("b", {}, percent(run.scores[row])),
      html("small", {}, run.ids[row]),
      html("small", { "data-row": row }, this.tags(row)),
      run.reasons?.[row] ? html("small", { class: "reason" }, run.reasons[row]) : [],
    );
    return html("li", {}, button);
  }
}
