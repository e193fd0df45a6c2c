// One plane of the shown scan: its one or two pictures, its slider and what the pointer does on them.
// A place in the scan is [slice, row, column] in voxel edges, and a point of the picture is [x, y] in millimetres.

const WINDOW_DRAG_PIXELS = 300;
const MOST_OVERLAY_SIDE = 1536;
const PROBABILITY_OPACITY = 0.55;

class Plane {
  constructor(viewer, about) {
    const [axis, down, across] = about.axes;
    Object.assign(this, { viewer, about, axis, shape: viewer.scan.shape });
    this.spans = [
      { axis: across, flip: about.flips[1], mm: about.size[0] },
      { axis: down, flip: about.flips[0], mm: about.size[1] },
    ];
    this.pictures = ["window", "otherWindow"].map((window) => this.picture(window));
    const input = () => this.step(this.slider.value - this.inOrder(viewer.place.at[axis]));
    this.slider = html("input", { type: "range", max: this.shape[axis] - 1, "aria-label": `${about.label} slice`, input });
    const activate = () => viewer.activate(this);
    const dblclick = () => viewer.set({ plane: axis });
    const events = { pointermove: activate, focusin: activate, dblclick };
    this.element = html("div", { class: "plane", ...events }, this.pictures.map(({ figure }) => figure), this.slider);
  }

  // Between a slice's index and its place among the frames, either way.
  inOrder(index) {
    return this.about.backwards ? this.shape[this.axis] - 1 - index : index;
  }

  toPoint(place) {
    return this.spans.map(({ axis, flip, mm }) => mm * (flip ? 1 - place[axis] / this.shape[axis] : place[axis] / this.shape[axis]));
  }

  // `place` gives the slice.
  toPlace(point, place) {
    const moved = [...place];
    this.spans.forEach(({ axis, flip, mm }, at) => {
      moved[axis] = this.shape[axis] * (flip ? 1 - point[at] / mm : point[at] / mm);
    });
    return moved;
  }

  step(by) {
    const { at } = this.viewer.place;
    this.viewer.move(at.with(this.axis, this.inOrder(this.inOrder(at[this.axis]) + by)), this);
  }

  // Moves the crosshair by voxels, rightwards and downwards.
  nudge(...by) {
    const at = [...this.viewer.place.at];
    this.spans.forEach(({ axis, flip }, along) => (at[axis] += flip ? -by[along] : by[along]));
    this.viewer.move(at);
  }

  // Moves the view by pixels of the screen.
  pan(...by) {
    const [{ centres }, { scale }] = [this.viewer.place, this.pictures[0].fit];
    const point = this.toPoint(centres[this.axis]).map((mm, at) => mm + by[at] / scale);
    this.viewer.set({ centres: centres.with(this.axis, this.toPlace(point, centres[this.axis])) });
  }

  picture(window) {
    const picture = new Picture(this.about, (by) => this.step(by));
    const { area } = picture;
    let drag = null;
    const point = (event) => this.viewer.move(this.toPlace(picture.pointAt(event), this.viewer.place.at), this);
    const tools = {
      crosshair: point,
      pan: (event, x, y) => this.pan(-x, -y),
      window: (event, x, y) => this.viewer.adjust(y / WINDOW_DRAG_PIXELS, 2 ** (x / WINDOW_DRAG_PIXELS), window),
    };
    area.addEventListener("pointerdown", (event) => {
      const tool = event.button === 2 ? "window" : event.button === 1 || event.shiftKey ? "pan" : byId("tool").value;
      drag = { tool, x: event.clientX, y: event.clientY };
      area.setPointerCapture(event.pointerId);
      this.viewer.activate(this);
      if (tool === "crosshair" && event.pointerType !== "touch") point(event); // a touch may become a scroll
    });
    area.addEventListener("pointermove", (event) => {
      if (!drag || (drag.tool === "crosshair" && event.pointerType === "touch")) return;
      tools[drag.tool](event, event.clientX - drag.x, event.clientY - drag.y);
      Object.assign(drag, { x: event.clientX, y: event.clientY });
    });
    area.addEventListener("pointerup", (event) => drag?.tool === "crosshair" && point(event));
    area.addEventListener("lostpointercapture", () => (drag = null));
    area.addEventListener("contextmenu", (event) => event.preventDefault());
    const zoom = (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      this.viewer.zoom(2 ** (-event.deltaY / 300), this, this.toPlace(picture.pointAt(event), this.viewer.crosshair));
    };
    area.addEventListener("wheel", zoom, { passive: false });
    return picture;
  }

  // The pixels across that a mask's overlay needs, for outlines a little over one of the screen's thick.
  get side() {
    const shown = Math.max(...this.about.size) * this.pictures[0].fit.scale;
    return clamp(Math.round(shown / 96) * 64, 64, MOST_OVERLAY_SIDE);
  }

  boxesOn(boxes, slice, side) {
    return boxes.flatMap(([[x1, y1, z1, x2, y2, z2], label, score]) => {
      const [low, high] = [[z1, y1, x1], [z2, y2, x2]];
      const first = Math.min(Math.floor(low[this.axis]), this.shape[this.axis] - 1);
      if (slice < first || slice >= Math.max(high[this.axis], first + 1)) return [];
      const [a, b] = [this.toPoint(low), this.toPoint(high)];
      const corners = [Math.min, Math.max].flatMap((pick) => [pick(a[0], b[0]), pick(a[1], b[1])]);
      return [{ corners, side, track: label ?? "", score }];
    });
  }

  arrange() {
    this.element.classList.toggle("large", this.viewer.place.plane === this.axis);
    this.pictures[1].figure.hidden = !this.viewer.beside;
  }

  // The layers of each picture that is shown. In a blend the other scan is in colour, unless only the open one is PET.
  layersOn(slice) {
    const { place, beside, scan, layers } = this.viewer;
    const { key, other, layout, opacity, probabilities, channel, threshold, volume, hide } = place;
    const route = (name, more) => `${name}?${queryOf({ key, axis: this.axis, slice, volume, ...more })}`;
    const scans = [{ window: place.window.join(":") }, other && { other, window: place.otherWindow.join(":") }];
    const grey = (which, more) => which && { source: route("slice", which), ...more };
    const overlay = (mask, predicted) =>
      mask && !hide.includes("masks") && { source: route("overlay", { mask, predicted, side: this.side }), crisp: true };
    const likely = probabilities && !hide.includes("probabilities") && route("likely", { probabilities, channel, threshold });
    const marks = [likely && { source: likely, crisp: true, opacity: PROBABILITY_OPACITY }, overlay(place.mask, place.predicted)];
    const shown = (...pictures) => pictures.map((picture) => picture.filter(Boolean));
    if (beside) return shown([grey(scans[0]), ...marks], [grey(scans[1]), overlay(place.otherMask, layers.otherPredicted?.key)]);
    if (!other || layout !== "blend") return shown([grey(scans[0]), grey(scans[1], { chequered: true }), ...marks]);
    const [under, over] = scan.modality === "PT" && layers.other.modality !== "PT" ? scans.reverse() : scans;
    return shown([grey(under), { source: route("hot", over), opacity }, ...marks]);
  }

  // While the slices are scrolled, the one after is fetched ahead.
  draw() {
    const { place, crosshair, scan, layers, boxSet } = this.viewer;
    const slice = place.at[this.axis];
    const frame = {
      unnamed: place.plane !== this.axis,
      crosshair: !place.hide.includes("crosshair") && this.toPoint(crosshair),
      place: this.about.places?.[this.inOrder(slice)],
    };
    const size = this.about.size.map((mm) => mm / place.zoom);
    const corner = this.toPoint(place.centres[this.axis]).map((mm, at) => mm - size[at] / 2);
    for (const picture of this.pictures) picture.look([...corner, ...size]);
    this.slider.value = this.inOrder(slice);
    const ahead = Math.abs(slice - this.slice) === 1 && this.layersOn(clamp(2 * slice - this.slice, 0, this.shape[this.axis] - 1));
    this.slice = slice;
    const captions = [`Slice ${slice}`, shortName(place.other)];
    const confident = boxSet?.boxes.filter(([, , score]) => score === null || score >= place.confidence) ?? [];
    const drawnOn = (at) => [...this.boxesOn([scan, layers.other][at].boxes, slice, "reference"), ...this.boxesOn(at ? [] : confident, slice, "predicted")];
    const boxes = (at) => (place.hide.includes("boxes") ? [] : drawnOn(at));
    const show = (layers, at) => this.pictures[at].show({ ...frame, layers, boxes: boxes(at), next: ahead[at], caption: captions[at] });
    return Promise.all(this.layersOn(slice).map(show));
  }
}
