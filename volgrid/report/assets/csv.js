// The listed items as a CSV file, in which no text is a formula.

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

function exportCsv(run, rows) {
  const columns = [
    ["item_id", (row) => run.ids[row]],
    ["score", (row) => run.scores[row]],
    ["scored_by", (row) => decoded(run.scoredBy, row)],
    ...Object.entries(run.groups).map(([name, column]) => [name, (row) => decoded(column, row)]),
    ...Object.entries(run.texts).map(([name, column]) => [name, (row) => column[row]]),
  ];
  const lines = [columns.map(([name]) => name), ...rows.map((row) => columns.map(([, cell]) => cell(row)))];
  const text = `\uFEFF${lines.map((cells) => cells.map(csvCell).join(",")).join("\r\n")}\r\n`;
  const url = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  html("a", { href: url, download: "items.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
