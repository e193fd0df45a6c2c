// The page's own data, and what it asks its server for.

async function pageData() {
  const text = atob(byId("data").textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

async function fetched(route, options) {
  const response = await fetch(route, options).catch(() => {
    throw new Error("The server does not answer. If it has stopped, start it again and open its new address.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

async function request(route, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await fetched(route, options)).json();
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
