// An item's stacks of frames that scroll together, their boxes, and the strip of frames that have boxes.

const DIMMED = 0.65;
const SIDES = { reference: "Reference", predicted: "Predicted" };

// What a `Picture` shows of a panel's frame. A shorter stack stays on its last.
function frameOf(panel, frame, outlined = true) {
  const at = Math.min(frame, panel.frames.length) - 1;
  const overlay = outlined && panel.overlays?.[at];
  const layers = [{ source: panel.frames[at], opacity: overlay ? DIMMED : 1 }, { source: overlay, crisp: true }];
  const place = panel.companion ? null : panel.places?.[at];
  return { layers: layers.filter(({ source }) => source), caption: panel.captions?.[at], place, unnamed: panel.companion };
}

// A square round all those boxes, or the whole picture.
function regionRound({ size }, boxes) {
  const whole = Math.max(...size);
  const end = (pick, at) => pick(...boxes.map((corners) => corners[at]));
  const [x1, y1, x2, y2] = [end(Math.min, 0), end(Math.min, 1), end(Math.max, 2), end(Math.max, 3)];
  const side = Math.max(x2 - x1, y2 - y1) + whole / 5;
  return boxes.length && side < whole ? [(x1 + x2 - side) / 2, (y1 + y2 - side) / 2, side, side] : [0, 0, ...size];
}

// The frame with the most boxes that failed and, among such frames, the most boxes. A reference counts twice.
function frameToOpen(onFrames) {
  const weight = (boxes) => boxes.reduce((sum, box) => sum + (box.side === "reference" ? 2 : 1), 0);
  const failures = onFrames.map((boxes) => weight(boxes.filter((box) => box.cause !== "hit")));
  const most = Math.max(...failures);
  const weights = onFrames.map((boxes, at) => (failures[at] === most ? weight(boxes) : -1));
  return weights.indexOf(Math.max(...weights)) + 1;
}

class Viewer {
  constructor(onFrame) {
    Object.assign(this, { onFrame, zoomed: false, outlined: true, count: 0, drawn: [], boxes: [] });
    byId("frame").addEventListener("input", (event) => this.go(Number(event.target.value)));
    byId("confidence").addEventListener("input", (event) => {
      this.keepFrom(Number(Number(event.target.value).toFixed(2)));
      this.go(this.frame);
    });
  }

  // Starts on `frame`, or else on the one that shows the failure.
  show(item, frame) {
    const own = item.panels.filter((panel) => !panel.companion);
    this.count = Math.max(0, ...own.map((panel) => panel.frames.length));
    this.item = item;
    this.keepFrom(item.threshold);
    this.drawn = item.panels.map((panel) => ({ panel, picture: new Picture(panel, panel.frames.length > 1 && ((by) => this.step(by))) }));
    const figures = (companion) => this.drawn.filter((one) => one.panel.companion === companion).map((one) => one.picture.figure);
    byId("panels").replaceChildren(...figures(false));
    byId("companions").replaceChildren(...figures(true));
    byId("viewer").hidden = !own.length;
    byId("viewer").classList.toggle("many", own.length > 1);
    byId("beside").hidden = own.length === item.panels.length;
    byId("confidences").hidden = item.boxes.every((box) => box.score === null);
    byId("strip").hidden = byId("frame").parentElement.hidden = byId("hint").hidden = this.count < 2;
    byId("scrubber").hidden = this.count < 2 && byId("confidences").hidden;
    const masked = own.some((panel) => panel.overlays);
    byId("tools").hidden = !item.boxes.length && !masked;
    byId("tools").classList.toggle("masks", masked);
    byId("frame").max = this.count;
    this.go(frame ?? own[0]?.start ?? (this.boxes.length ? frameToOpen(this.onFrames) : Math.ceil(this.count / 2)));
  }

  // Shows only the predictions that have at least this confidence.
  keepFrom(least) {
    const kept = this.item.boxes.filter((box) => (box.score ?? 1) >= least);
    const single = (box) => this.count === 1 && (this.item.isImage || box.first === 0);
    this.boxes = kept
      .map((box) => (single(box) ? { ...box, first: 1, last: 1 } : box))
      .filter((box) => box.last >= 1 && box.first <= this.count);
    this.onFrames = Array.from({ length: this.count }, (_, at) => this.boxesOn(at + 1));
    byId("strip").replaceChildren(...(this.boxes.length ? Object.keys(SIDES).map((side) => this.strip(side, this.onFrames)) : []));
    byId("confidence").value = least;
    byId("least").textContent = `Confidence ≥ ${least.toFixed(2)}`;
    showTracks(kept, this);
  }

  boxesOn(frame) {
    return this.boxes.filter((box) => box.first <= frame && frame <= box.last);
  }

  strip(side, onFrames) {
    const cells = onFrames.map((boxes, at) => {
      const marked = boxes.some((box) => box.side === side);
      return html("i", { class: marked ? "marked" : "", title: `Frame ${at + 1}`, click: () => this.go(at + 1) });
    });
    return html("div", {}, SIDES[side], html("span", { class: `cells ${side}` }, cells));
  }

  step(by) {
    this.go(this.frame + by);
  }

  toggle(setting, button) {
    this[setting] = !this[setting];
    byId(button).setAttribute("aria-pressed", this[setting]);
    this.go(this.frame);
  }

  go(frame) {
    this.frame = clamp(frame, 1, this.count);
    byId("frame").value = this.frame;
    byId("position").textContent = `Frame ${this.frame} of ${this.count}`;
    for (const cell of byId("strip").querySelectorAll(".current")) cell.classList.remove("current");
    for (const cells of byId("strip").querySelectorAll(".cells")) cells.children[this.frame - 1].classList.add("current");
    const boxes = this.outlined ? this.boxesOn(this.frame) : [];
    for (const { panel, picture } of this.drawn) {
      const marked = panel.marked ? [panel.marked] : this.boxes.map((box) => box.corners);
      picture.look(regionRound(panel, this.zoomed ? marked : []));
      picture.show({ ...frameOf(panel, this.frame, this.outlined), boxes });
    }
    this.onFrame();
  }
}
