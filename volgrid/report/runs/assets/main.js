// Joins the list, the frames, the verdicts, the address and the keyboard.

const data = await pageData();
for (const run of data.runs) run.verdicts = new Map(run.verdicts ?? []);
const list = new ItemList(data.runs, Boolean(data.review), openItem);
const viewer = new Viewer(keepPlace);
const verdicts = data.review ? new Verdicts(data.review, list, data.runs[0]) : null;
let shown = { id: null };

// A report leaves a section's anchor in the address until its items are used.
function keepPlace() {
  const frame = shown.id === list.place.item && viewer.count > 1 ? viewer.frame : null;
  if (data.review || byId("items").matches(":hover, :focus-within")) writeAddress({ ...list.place, frame });
}

// Items that were passed over while one was loading are not asked for.
const showPictures = newestOnly(async ({ run, row }) => {
  const item = await loadItem(data, run, row);
  if (run !== list.run || row !== list.row) return;
  const frame = run.ids[row] === shown.id ? (shown.frame ?? viewer.frame) : null;
  shown = { id: run.ids[row] };
  showItem(run, row, item);
  viewer.show(item, frame);
  verdicts?.tell(item.counts);
  byId("item").setAttribute("aria-busy", false);
});

// The words are at hand, so they are shown without waiting.
function openItem(run, row) {
  byId("item").hidden = row === null;
  verdicts?.opened();
  if (row !== null) {
    byId("item").setAttribute("aria-busy", true);
    showItem(run, row, textOnly(run, row));
    showSameItem(data.runs, run, run.ids[row], (other) => list.showRun(other));
    showPictures({ run, row });
  }
  keepPlace();
}

function restore(place) {
  if (Number(place.frame)) shown = { id: place.item, frame: Math.floor(place.frame) };
  list.restore(place);
  if (place.item && !data.review) byId("items").scrollIntoView();
}

const keys = {
  ...frameKeys((by) => viewer.step(by)),
  arrowleft: () => list.step(-1),
  arrowright: () => list.step(1),
  z: () => viewer.toggle("zoomed", "zoom"),
  b: () => viewer.toggle("outlined", "outlines"),
  "/": () => byId("search").focus(),
  ...verdicts?.keys,
};
// In a report the keys scroll the page as usual, unless the pointer or the focus is in the explorer.
listenToKeys(keys, byId("explorer"), () => data.review || byId("explorer").matches(":hover, :focus-within"));
listenToAddress((place) => place.item && restore(place));

await verdicts?.outbox.fetchNews().catch(() => {}); // `serve` tries again, and tells of a fault
restore(readAddress());
verdicts?.outbox.serve();
if (verdicts) revealItem();
showGallery(data, (run, row) => {
  byId("explorer").focus({ preventScroll: true });
  list.restore({ run: run.name, item: run.ids[row] });
  byId("items").scrollIntoView();
});
