// The page's own data, and what it asks its server for.

async function pageData() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const SLOW_MS = 5000;
const PATIENCE_MS = 120_000; // a large store's list, or two large masks, may take long to read
const NO_ANSWER = "The server does not answer. If it has stopped, start it again and open its new address.";

// The page says when a request is slow, and gives it up when its `patience` is over.
const underWay = new Set();
setInterval(() => {
  const waited = ({ start }) => performance.now() - start;
  for (const one of underWay) if (waited(one) > one.patience) one.controller.abort();
  byId("slow").hidden = ![...underWay].some((one) => waited(one) > SLOW_MS);
}, 1000);

// The answer as `form`, which is "json" or "blob".
async function fetched(route, form, options, patience = PATIENCE_MS) {
  const sent = { start: performance.now(), patience, controller: new AbortController() };
  const lost = () => Promise.reject(new Error(NO_ANSWER));
  underWay.add(sent);
  try {
    const response = await fetch(route, { ...options, signal: sent.controller.signal }).catch(lost);
    if (!response.ok) throw Object.assign(new Error(await response.text().catch(lost)), { status: response.status });
    return await response[form]().catch(lost);
  } finally {
    underWay.delete(sent);
  }
}

function request(route, body, patience) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return fetched(route, "json", options, patience);
}

// Values that are empty or missing are left out. Commas and slashes stay readable.
function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return `${new URLSearchParams(given)}`.replaceAll("%2F", "/").replaceAll("%2C", ",");
}

const pause = (ms) => new Promise((done) => setTimeout(done, ms));

// Runs `work` for one value at a time. Of the values that arrive meanwhile, only the newest is kept.
function newestOnly(work) {
  let waiting = [];
  let running = null;
  async function run() {
    try {
      while (waiting.length) await work(waiting.pop());
    } finally {
      running = null;
    }
  }
  return (value) => {
    waiting = [value];
    return (running ??= run());
  };
}
