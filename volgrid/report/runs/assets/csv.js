// The listed items as a CSV file, in which no text is a formula. `volgrid score --review` reads it.

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

function exportCsv(run, rows) {
  const own = [
    ["run", () => run.name],
    ["item_id", (row) => run.ids[row]],
    ["score", (row) => run.scores[row]],
    ["scored_by", (row) => decoded(run.scoredBy, row)],
    ["verdict", (row) => verdictWord(run.verdicts.get(row))],
    ["verdict_error_type", (row) => run.verdicts.get(row)?.error_type],
    ["note", (row) => run.verdicts.get(row)?.note],
    ["answer_mark", (row) => run.marks?.[row] ?? run.verdicts.get(row)?.answer_mark],
  ];
  const coded = Object.entries({ case: run.cases, label: run.labels, ...run.groups }).filter(([, column]) => column);
  const others = [
    ...coded.map(([name, column]) => [name, (row) => decoded(column, row)]),
    ...Object.entries({ ...run.figures, ...run.texts }).map(([name, column]) => [name, (row) => column[row]]),
  ];
  const taken = new Set(["correct", ...own.map(([name]) => name)]);
  const columns = [...own, ...others.map(([name, cell]) => [taken.has(name) ? `item_${name}` : name, cell])];
  const lines = [columns.map(([name]) => name), ...rows.map((row) => columns.map(([, cell]) => cell(row)))];
  const texts = lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
  const url = URL.createObjectURL(new Blob(["\uFEFF", ...texts], { type: "text/csv" }));
  html("a", { href: url, download: `${run.name}-items.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
