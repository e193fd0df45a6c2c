// Joins the list, the viewer, the address and the keyboard.

const PAN_PIXELS = 40;

const data = await pageData();
const list = new ScanList((key) => viewer.choose(key));
const viewer = new Viewer(list);

const steps = frameKeys((by) => viewer.active.step(by));
const arrow = (x, y, plain) => (event) => (event.shiftKey ? viewer.active?.pan(x * PAN_PIXELS, y * PAN_PIXELS) : plain());
const nudge = (x, y) => (event) => viewer.active.nudge(...[x, y].map((by) => by * (event.shiftKey ? 10 : 1)));
const enlarge = (plane) => () => {
  viewer.activate(viewer.planes[plane]);
  viewer.set({ plane });
};
const scanKeys = {
  ...steps,
  arrowup: arrow(0, -1, steps.arrowup),
  arrowdown: arrow(0, 1, steps.arrowdown),
  w: nudge(0, -1),
  a: nudge(-1, 0),
  s: nudge(0, 1),
  d: nudge(1, 0),
  1: enlarge(0),
  2: enlarge(1),
  3: enlarge(2),
  "+": () => viewer.zoom(Math.SQRT2),
  "=": () => viewer.zoom(Math.SQRT2),
  "-": () => viewer.zoom(Math.SQRT1_2),
  0: () => viewer.zoom(0),
  "[": () => viewer.adjust(-0.05, 1),
  "]": () => viewer.adjust(0.05, 1),
  ",": () => viewer.adjust(0, 0.8),
  ".": () => viewer.adjust(0, 1.25),
  m: () => viewer.toggle("masks"),
  b: () => viewer.toggle("boxes"),
  p: () => viewer.toggle("probabilities"),
  x: () => viewer.toggle("crosshair"),
  c: () => viewer.set({ layout: LAYOUTS[(LAYOUTS.indexOf(viewer.place.layout) + 1) % LAYOUTS.length] }),
};
const keys = {
  ...Object.fromEntries(Object.entries(scanKeys).map(([key, action]) => [key, (event) => viewer.scan && action(event)])),
  arrowleft: arrow(-1, 0, () => list.step(-1)),
  arrowright: arrow(1, 0, () => list.step(1)),
  "/": () => byId("search").select(),
  "?": () => byId("help").toggleAttribute("open"),
};
listenToKeys(keys, byId("stage"));
listenToAddress((address) => address.key && viewer.open(address));

// A scan that is named is shown before the list is asked for, which takes longer in a large store.
const wanted = { key: data.key, ...readAddress() };
if (wanted.key) await viewer.open(wanted);
try {
  await list.load();
  const first = list.scans.find(({ fields }) => fields.kind !== "mask") ?? list.scans[0];
  if (viewer.scan) viewer.controls.drawScan();
  else if (!first) throw new Error("The store has no scans. Add some with `volgrid ingest`.");
  else if (!wanted.key) viewer.open({ key: first.key });
} catch (error) {
  byId("notes").append(...noteList([error.message]));
}
