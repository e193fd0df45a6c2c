// Joins the list, the viewer and the keyboard.

const data = await unpack(byId("data").textContent);
const viewer = new Viewer();
const list = new ItemList(data.runs, data.review ? new Map(data.review.verdicts) : null, openItem);
const verdicts = data.review ? new Verdicts(list) : null;
let opened = 0;
let shownId = null;

async function openItem(run, row) {
  const turn = ++opened;
  verdicts?.wait();
  if (row === null) {
    byId("item").hidden = true;
    return;
  }
  byId("item").setAttribute("aria-busy", true);
  const item = await loadItem(data, run, row);
  if (turn !== opened) return;
  showItem(run, row, item);
  showSameItem(data.runs, run, run.ids[row], (other) => list.showRun(other));
  viewer.show(item, run.ids[row] === shownId ? viewer.frame : null);
  showTracks(item.boxes, viewer);
  verdicts?.show(row, item);
  shownId = run.ids[row];
  byId("item").setAttribute("aria-busy", false);
  byId("item").hidden = false;
}

const keys = {
  arrowleft: () => list.step(-1),
  arrowright: () => list.step(1),
  arrowup: () => viewer.go(viewer.frame - 1),
  arrowdown: () => viewer.go(viewer.frame + 1),
  z: () => byId("zoom").click(),
  b: () => byId("outlines").click(),
  "/": () => byId("search").focus(),
  ...verdicts?.keys,
};

// In a report the keys scroll the page as usual, unless the pointer or the focus is in the explorer.
document.addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type=range]), select")) {
    if (["Enter", "Escape"].includes(event.key)) byId("explorer").focus({ preventScroll: true });
    return;
  }
  const action = keys[event.key.toLowerCase()];
  const engaged = data.review || byId("explorer").matches(":hover, :focus-within");
  if (!action || !engaged || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
});
byId("previous").addEventListener("click", keys.arrowleft);
byId("next").addEventListener("click", keys.arrowright);
list.showRun(data.runs[0]);
