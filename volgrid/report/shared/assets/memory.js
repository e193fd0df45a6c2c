// What the browser remembers. Where it may store nothing, the page works without.

function withStorage(storage, use, otherwise) {
  try {
    return use(window[storage]);
  } catch {
    return otherwise;
  }
}

const recall = (storage, name) => withStorage(storage, (held) => JSON.parse(held.getItem(`volgrid:${name}`)), null);
const forget = (storage, name) => withStorage(storage, (held) => held.removeItem(`volgrid:${name}`));

// Whether it was stored.
const remember = (storage, name, value) =>
  withStorage(storage, (held) => (held.setItem(`volgrid:${name}`, JSON.stringify(value)), true), false);

// All that has a name with that beginning, by the rest of its name.
function recallAll(storage, prefix) {
  const start = `volgrid:${prefix}`;
  const found = withStorage(storage, Object.entries, []).filter(([name]) => name.startsWith(start));
  return new Map(found.map(([name, text]) => [name.slice(start.length), JSON.parse(text)]));
}
