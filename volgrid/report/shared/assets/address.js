// The place, kept after the address's #, so that a link, a reload or Back returns to it.

const ADDRESS_PAUSE_MS = 150; // browsers refuse to change it much more often

let unwritten = null;

const readAddress = (url = location.href) => Object.fromEntries(new URLSearchParams(new URL(url).hash.slice(1)));

function flushAddress() {
  if (unwritten !== null && unwritten !== location.hash) history.replaceState(null, "", unwritten);
  unwritten = null;
}

const flushAddressSoon = newestOnly(async () => {
  flushAddress();
  await pause(ADDRESS_PAUSE_MS);
});

function writeAddress(values) {
  unwritten = `#${queryOf(values)}`;
  flushAddressSoon();
}

// Leaves the present place in the browser's history, for Back to return to.
function keepAddress() {
  flushAddress();
  history.pushState(null, "", location.hash);
}

// `restore` is called when the person changes the address, or goes back or forward.
function listenToAddress(restore) {
  addEventListener("popstate", () => (unwritten = null));
  // From the event, since the place that is being left may have written its own address again by now.
  addEventListener("hashchange", ({ newURL }) => restore(readAddress(newURL)));
}
