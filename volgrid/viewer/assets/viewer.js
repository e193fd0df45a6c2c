// The open scan and the place in it. Every change goes through `set`, which redraws and rewrites the address.

const MOST_ZOOM = 32;
const PROBE_PAUSE_MS = 100; // nobody reads faster, and the slices need the time
const LAYERS = ["other", "mask", "predicted"];

// The numbers of "1,2,3", or null unless there are `count` of them.
function numbers(text, count) {
  const values = `${text ?? ""}`.split(",").filter(Boolean).map(Number);
  return values.length === count && values.every(Number.isFinite) ? values : null;
}

const windowOf = (text, windows) => {
  const ends = numbers(text, 2);
  return ends && ends[0] < ends[1] ? ends : windows.automatic;
};

class Viewer {
  constructor(list) {
    Object.assign(this, { list, scan: null, planes: [], layers: {}, turn: 0, controls: new Controls(this, list) });
    this.probe = newestOnly(async (query) => {
      const facts = await request(`voxel?${query}`).catch(() => []); // the pictures show the fault
      byId("readout").replaceChildren(...factList(facts));
      await pause(PROBE_PAUSE_MS);
    });
  }

  get beside() {
    return Boolean(this.place.other) && this.place.layout === "beside";
  }

  get crosshair() {
    return this.place.at.map((index) => index + 0.5);
  }

  windows(name) {
    const other = this.layers.other?.windows;
    return name === "window" ? this.scan.windows : { ...this.scan.windows, ...other };
  }

  // `wanted` is a place as the address writes it. A mask that it names alone is shown on the scan it was drawn on.
  async open(wanted) {
    const turn = ++this.turn;
    this.list.mark(wanted.key);
    try {
      let scan = await request(`scan?${queryOf({ key: wanted.key })}`);
      const mask = wanted.at ? wanted.mask : (wanted.mask ?? scan.mask);
      if (scan.maskOf && !wanted.at) scan = await request(`scan?${queryOf({ key: scan.maskOf })}`);
      const [layers, faults] = await loadLayers(scan, { ...wanted, mask });
      const [label] = wanted.at ? [] : (layers.mask?.labels ?? []);
      const marked = label && (await findLabel(scan.key, mask, label.value));
      if (turn === this.turn) await this.begin(scan, layers, faults, wanted, marked);
    } catch (error) {
      if (turn === this.turn) byId("notes").replaceChildren(...noteList([error.message]));
    }
  }

  // From one sequence to another on the same grid, the place stays. Otherwise it starts on the `marked` voxel, if any.
  async begin(scan, layers, faults, wanted, marked) {
    const alike = this.scan && subjectOf(scan.key) === subjectOf(this.scan.key) && `${scan.shape}` === `${this.scan.shape}`;
    const { at, centre, zoom, plane, hide } = alike && !wanted.at ? this.place : wanted;
    const middle = scan.shape.map((length) => length / 2);
    images.clear();
    this.scan = scan;
    this.place = {
      key: scan.key,
      at: numbers(at, 3) ?? marked ?? middle,
      volume: numbers(wanted.volume, 1)?.[0] ?? 0,
      window: windowOf(wanted.window, scan.windows),
      zoom: numbers(zoom, 1)?.[0] ?? 1,
      centre: numbers(centre, 3) ?? middle,
      plane: [0, 1, 2].find((axis) => `${axis}` === `${plane}`) ?? 0,
      layout: wanted.layout === "chequerboard" ? wanted.layout : "beside",
      hide: `${hide ?? ""}`.split(",").filter(Boolean),
    };
    this.planes = scan.planes.map((about) => new Plane(this, about));
    byId("planes").replaceChildren(...this.planes.map(({ element }) => element));
    this.activate(this.planes[this.place.plane]);
    this.take(layers, faults, wanted.otherWindow);
    await this.set({}, [this.active]); // it has the fewest chunks to read, so it should not wait for the others
    this.set({});
  }

  // Changes the scans that are laid on the shown one.
  async lay(changes) {
    const [turn, { place }] = [++this.turn, this];
    const kept = "other" in changes ? null : place.otherWindow;
    const [layers, faults] = await loadLayers(this.scan, Object.assign(this.asked, changes));
    if (turn !== this.turn) return;
    this.take(layers, faults, kept);
    this.set({});
  }

  take(layers, faults, otherWindow) {
    this.layers = layers;
    this.asked = Object.fromEntries(LAYERS.map((name) => [name, layers[name]?.key ?? ""]));
    Object.assign(this.place, this.asked, { otherWindow: layers.other && windowOf(otherWindow, layers.other.windows) });
    const notes = [this.scan, ...Object.values(layers)].flatMap((one) => one.notes);
    byId("notes").replaceChildren(...noteList([...new Set([...faults, ...notes])]));
    this.controls.drawScan();
  }

  set(changes, planes = this.planes) {
    const [place, { shape, volumes }] = [Object.assign(this.place, changes), this.scan];
    place.at = place.at.map((index, axis) => clamp(Math.floor(index), 0, shape[axis] - 1));
    place.centre = place.centre.map((edge, axis) => rounded(clamp(edge, 0, shape[axis])));
    place.volume = clamp(Math.floor(place.volume), 0, volumes - 1);
    place.zoom = rounded(clamp(place.zoom, 1, MOST_ZOOM));
    if (`${Object.keys(changes)}` !== "at") this.controls.draw();
    for (const plane of this.planes) plane.arrange();
    const drawn = Promise.all(planes.map((plane) => plane.draw()));
    const { key, other, mask, predicted, volume, at: [slice, row, column] } = place;
    this.probe(queryOf({ key, other, mask, predicted, volume, slice, row, column }));
    writeAddress({ ...place, volume: volume || null, layout: other && place.layout, hide: place.hide.join() });
    return drawn;
  }

  activate(plane) {
    this.active = plane;
    for (const one of this.planes) one.element.classList.toggle("active", one === plane);
  }

  async goTo(label) {
    const { place } = this;
    const at = await findLabel(place.key, place.mask, label);
    if (at && place === this.place) this.set({ at, ...(place.zoom > 1 && { centre: at.map((index) => index + 0.5) }) });
  }

  // The place `fixed` stays where it is on the screen.
  zoom(factor, fixed = this.crosshair) {
    const { place } = this;
    const zoom = clamp(place.zoom * factor, 1, MOST_ZOOM);
    const centre = place.centre.map((edge, axis) => fixed[axis] + ((edge - fixed[axis]) * place.zoom) / zoom);
    this.set({ zoom, centre: zoom > 1 ? centre : this.scan.shape.map((length) => length / 2) });
  }

  setWindow(name, level, width) {
    const ends = [rounded(level - width / 2), rounded(level + width / 2)];
    this.set(ends[0] < ends[1] ? { [name]: ends } : {});
  }

  // Moves the level by a share of the width, and multiplies the width.
  adjust(shift, stretch, name = "window") {
    const [low, high] = this.place[name];
    this.setWindow(name, (low + high) / 2 + shift * (high - low), (high - low) * stretch);
  }

  toggle(name) {
    const { hide } = this.place;
    this.set({ hide: hide.includes(name) ? hide.filter((one) => one !== name) : [...hide, name] });
  }
}

// If the mask cannot be read, its overlay says so.
const findLabel = (key, mask, label) => request(`label?${queryOf({ key, mask, label })}`).catch(() => null);

// The scans that could be laid on `scan`, and why any could not.
async function loadLayers(scan, wanted) {
  const [layers, faults] = [{}, []];
  const names = LAYERS.filter((name) => wanted[name] && (name !== "predicted" || wanted.mask));
  const load = async (name) => (layers[name] = await request(`layer?${queryOf({ key: scan.key, other: wanted[name] })}`));
  await Promise.all(names.map((name) => load(name).catch((error) => faults.push(error.message))));
  if (!layers.mask || layers.mask.key === layers.predicted?.key) delete layers.predicted;
  return [layers, faults];
}
