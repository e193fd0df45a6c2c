// The open scan and the place in it. Every change goes through `set`, which redraws and rewrites the address.

const PROBE_PAUSE_MS = 100; // nobody reads faster, and the slices need the time

class Viewer {
  constructor(list) {
    Object.assign(this, { list, scan: null, planes: [], layers: {}, turn: 0, jumps: 0, habits: new Habits(list) });
    this.controls = new Controls(this, list);
    this.probe = newestOnly(async (query) => {
      const facts = await request(`voxel?${query}`).catch(() => []); // the pictures show the fault
      byId("readout").replaceChildren(...factList(facts));
      await pause(PROBE_PAUSE_MS);
    });
  }

  get beside() {
    return Boolean(this.place.other) && this.place.layout === "beside";
  }

  get boxSet() {
    return this.scan.boxSets.find(({ name }) => name === this.place.boxSet);
  }

  get crosshair() {
    return this.place.at.map((index) => index + 0.5);
  }

  windows(name) {
    const other = this.layers.other?.windows;
    return name === "window" ? this.scan.windows : { ...this.scan.windows, ...other };
  }

  // From the list. The place and the person's choices follow as far as they apply, and Back returns.
  choose(key) {
    return this.open({ key }, this.scan?.key);
  }

  // A mask that the address names without a voxel is shown on the scan it was drawn on.
  // Without a voxel, the crosshair starts on the labels `go`, or else on the mask's first.
  async open(address, previous) {
    const turn = ++this.turn;
    const describe = (key) => request(`scan?${queryOf({ key, previous })}`);
    this.list.mark(address.key);
    this.noteWindows();
    try {
      const named = await describe(address.key);
      const scan = named.maskOf && !address.at ? await describe(named.maskOf) : named;
      const wanted = previous ? this.habits.addressFor(scan, this.place) : { ...address };
      if (!address.at) wanted.mask = address.mask ?? (named.kind === "mask" ? named.key : (wanted.mask ?? scan.mask));
      const [layers, faults] = await loadLayers(scan, wanted);
      if (previous) wanted.otherWindow = this.habits.windowFor(layers.other);
      const label = wanted.go ?? (layers.mask?.labels[0] ?? layers.predicted?.labels[0])?.value;
      if (!wanted.at && label) wanted.at = await findLabel(scan, layers.mask, wanted.go && layers.predicted, { label, merged: wanted.merged });
      if (turn !== this.turn) return;
      if (previous) keepAddress();
      const drawn = this.begin(scan, layers, faults, wanted);
      if (!previous) this.habits.noteLayers(scan, this.place, LAYERS);
      await drawn;
    } catch (error) {
      if (turn === this.turn) byId("notes").replaceChildren(...noteList([error.message]));
    }
  }

  async begin(scan, layers, faults, wanted) {
    images.clear();
    Object.assign(this, { scan, place: placeOn(scan, wanted) });
    this.planes = scan.planes.map((about) => new Plane(this, about));
    byId("planes").replaceChildren(...this.planes.map(({ element }) => element));
    this.activate(this.planes[this.place.plane]);
    drawFindings(this);
    this.take(layers, faults, wanted);
    await this.set({}, [this.active]); // it has the fewest chunks to read, so it should not wait for the others
    this.set({});
  }

  noteWindows() {
    if (this.layers.other) this.habits.noteWindow(this.layers.other, this.place.otherWindow);
    if (this.scan) this.habits.noteWindow(this.scan, this.place.window);
  }

  // Changes the scans that are laid on the shown one. What went with one that is changed is chosen anew.
  async lay(changes) {
    const turn = ++this.turn;
    const anew = "other" in changes || "mask" in changes ? { otherMask: null } : {};
    const asked = Object.assign(this.asked, anew, changes);
    const [layers, faults] = await loadLayers(this.scan, asked);
    if (turn !== this.turn) return;
    const kept = addressOf(this.place);
    if (layers.other?.key !== this.layers.other?.key) {
      Object.assign(kept, { otherWindow: this.habits.windowFor(layers.other), layout: kept.layout === "chequerboard" && kept.layout });
    }
    this.take(layers, faults, kept);
    this.habits.noteLayers(this.scan, this.place, Object.keys(changes));
    this.set({});
  }

  take(layers, faults, wanted) {
    this.layers = layers;
    const address = addressOf(Object.assign(this.place, placeOfLayers(this.scan, layers, wanted)));
    this.asked = Object.fromEntries(LAYERS.map((name) => [name, address[name]]));
    const notes = [this.scan, ...Object.values(layers)].flatMap((one) => one.notes);
    byId("notes").replaceChildren(...noteList([...new Set([...faults, ...notes])]));
    this.controls.drawScan();
    drawLabels(this);
  }

  set(changes, planes = this.planes) {
    const place = Object.assign(this.place, changes);
    keepWithin(place, this.scan);
    if (!("at" in changes)) this.controls.draw();
    for (const plane of this.planes) plane.arrange();
    const drawn = Promise.all(planes.map((plane) => plane.draw()));
    const { key, other, mask, predicted, probabilities, channel, volume, at: [slice, row, column] } = place;
    const otherMask = this.beside && place.otherMask !== mask ? place.otherMask : null;
    this.probe(queryOf({ key, other, mask, predicted, otherMask, probabilities, channel, volume, slice, row, column }));
    writeAddress(addressOf(place));
    return drawn;
  }

  // Moves the crosshair. Zoomed planes keep it in their middle, except the one that is `held` under the pointer.
  move(voxel, held) {
    const { zoom, centres } = this.place;
    const at = voxel.map((index, axis) => clamp(Math.floor(index), 0, this.scan.shape[axis] - 1));
    const followed = (centre, plane) => (zoom === 1 || plane === held?.axis ? centre : at.map((index) => index + 0.5));
    this.set({ at, centres: centres.map(followed) });
  }

  activate(plane) {
    this.active = plane;
    for (const one of this.planes) one.element.classList.toggle("active", one === plane);
  }

  async goTo(label, predicted = this.layers.predicted, part = 0) {
    const [jump, { place }] = [++this.jumps, this];
    const at = await findLabel(this.scan, this.layers.mask, predicted, { label, volume: place.volume, part });
    if (at && place === this.place && jump === this.jumps) this.move(at);
  }

  async goToFinding({ at, mask, value, part }) {
    if (at) return this.move(at);
    if (mask !== this.place.mask) await this.lay({ mask });
    if (mask === this.place.mask) await this.goTo(value, null, part);
  }

  // The crosshair stays where it is on the screen, or in the plane `held` the place `pointed`.
  zoom(factor, held, pointed) {
    const { place, crosshair } = this;
    const zoom = clamp(place.zoom * factor, 1, MOST_ZOOM);
    const about = (fixed, centre) => centre.map((edge, axis) => fixed[axis] + ((edge - fixed[axis]) * place.zoom) / zoom);
    const moved = (centre, plane) => (zoom > 1 ? about(plane === held?.axis ? pointed : crosshair, centre) : middleOf(this.scan));
    this.set({ zoom, centres: place.centres.map(moved) });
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

// If a mask cannot be read, its overlay says so.
const findLabel = (scan, mask, predicted, which) =>
  mask && request(`label?${queryOf({ key: scan.key, mask: mask.key, predicted: predicted?.key, ...which })}`).catch(() => null);
