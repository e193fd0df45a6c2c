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

class Viewer {
  constructor(onFrame) {
    Object.assign(this, { onFrame, zoomed: false, outlined: true, count: 0, drawn: [], boxes: [] });
    byId("frame").addEventListener("input", (event) => this.go(Number(event.target.value)));
  }

  // Starts on `frame`, or else on the one with the most boxes.
  show(item, frame) {
    const own = item.panels.filter((panel) => !panel.companion);
    this.count = Math.max(0, ...own.map((panel) => panel.frames.length));
    const single = (box) => this.count === 1 && (item.isImage || box.first === 0);
    this.boxes = item.boxes
      .map((box) => (single(box) ? { ...box, first: 1, last: 1 } : box))
      .filter((box) => box.last >= 1 && box.first <= this.count);
    this.drawn = item.panels.map((panel) => ({ panel, picture: new Picture(panel, panel.frames.length > 1 && ((by) => this.step(by))) }));
    const figures = (companion) => this.drawn.filter((one) => one.panel.companion === companion).map((one) => one.picture.figure);
    byId("panels").replaceChildren(...figures(false));
    byId("companions").replaceChildren(...figures(true));
    byId("viewer").hidden = !own.length;
    byId("viewer").classList.toggle("many", own.length > 1);
    byId("beside").hidden = own.length === item.panels.length;
    byId("scrubber").hidden = byId("hint").hidden = this.count < 2;
    const masked = own.some((panel) => panel.overlays);
    byId("tools").hidden = !this.boxes.length && !masked;
    byId("tools").classList.toggle("masks", masked);
    byId("frame").max = this.count;
    const onFrames = Array.from({ length: this.count }, (_, at) => this.boxesOn(at + 1));
    byId("strip").replaceChildren(...(this.boxes.length ? Object.keys(SIDES).map((side) => this.strip(side, onFrames)) : []));
    const weights = onFrames.map((boxes) => boxes.reduce((sum, box) => sum + (box.side === "reference" ? 2 : 1), 0));
    this.go(frame ?? own[0]?.start ?? (this.boxes.length ? weights.indexOf(Math.max(...weights)) + 1 : Math.ceil(this.count / 2)));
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
