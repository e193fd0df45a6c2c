// Where items come from: the page's own data or, in a review, its server.

async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function request(route, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(route, options).catch(() => {
    throw new Error("The server does not answer. Start `volgrid review` again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const decoded = (column, row) => column?.values[column.codes[row]] ?? null;

function textOnly(run, row, note) {
  const headings = { question: "Question", reference: "Reference", output: "Raw answer" };
  const texts = Object.entries(run.texts).filter(([, column]) => column[row] !== null);
  return {
    texts: Object.fromEntries(texts.map(([name, column]) => [headings[name], column[row]])),
    facts: run.scores[row] === null ? {} : { [decoded(run.scoredBy, row)]: percent(run.scores[row]) },
    boxes: [],
    panels: [],
    notes: [note],
  };
}

async function loadItem(data, run, row) {
  if (data.review) return request(`items/${row}`).catch((error) => ({ ...textOnly(run, row, error.message), failed: true }));
  const note = "This file has pictures for the examples only. `volgrid review` shows every item whole.";
  return data.details[`${data.runs.indexOf(run)}/${row}`] ?? textOnly(run, row, note);
}

const pictureUrl = (item, name) => item.pictures?.[name] ?? byId(`picture-${name}`).textContent;
