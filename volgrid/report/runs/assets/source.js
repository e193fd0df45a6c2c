// Where items come from: the page's own data or, in a review, its server.

const decoded = (column, row) => column?.values[column.codes[row]] ?? null;

const verdictWord = (verdict) => ({ true: "correct", false: "wrong" })[verdict?.correct];

const described = (review) => `${verdictWord(review) ?? "no verdict"}${review?.error_type ? ` (${words(review.error_type)})` : ""}`;

function textOnly(run, row, ...notes) {
  const headings = { question: "Question", sentence: "Finding", reference: "Reference", output: "Raw answer" };
  const texts = Object.entries(run.texts).filter(([, column]) => column[row] !== null);
  return {
    texts: Object.fromEntries(texts.map(([name, column]) => [headings[name], column[row]])),
    facts: run.scores[row] === null ? {} : { [decoded(run.scoredBy, row)]: percent(run.scores[row]) },
    boxes: [],
    threshold: 0,
    panels: [],
    notes,
  };
}

async function loadItem(data, run, row) {
  if (data.review) return request(`items/${row}`).catch((error) => textOnly(run, row, error.message));
  const note = "This file has pictures for the examples only. `volgrid review` shows every item whole.";
  return data.details[`${data.runs.indexOf(run)}/${row}`] ?? textOnly(run, row, note);
}
