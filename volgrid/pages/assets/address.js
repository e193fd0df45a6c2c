// The place, kept after the address's #, so that a link or a reload returns to it.

const ADDRESS_PAUSE_MS = 150; // browsers refuse to change it much more often

const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const writeAddress = newestOnly(async (values) => {
  if (location.hash === `#${queryOf(values)}`) return;
  history.replaceState(null, "", `#${queryOf(values)}`);
  await pause(ADDRESS_PAUSE_MS);
});
