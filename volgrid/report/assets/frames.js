// The viewer: stacks of frames that scroll together, their boxes, and the strip of frames that have boxes.

const EDGES = ["left", "right", "top", "bottom"];
const SIDES = { reference: "Reference", predicted: "Predicted" };
const WHEEL_STEP = 40;
const MOST_NAMED = 24;

class Viewer {
  constructor() {
    Object.assign(this, { zoomed: false, outlined: true, count: 0, turned: 0, drawn: [] });
    byId("frame").addEventListener("input", (event) => this.go(Number(event.target.value)));
    byId("zoom").addEventListener("click", () => this.toggle("zoomed", "zoom"));
    byId("outlines").addEventListener("click", () => this.toggle("outlined", "outlines"));
  }

  // Starts on `frame`, or else on the one with the most boxes.
  show(item, frame) {
    const own = item.panels.filter((panel) => !panel.companion);
    this.item = item;
    this.count = Math.max(0, ...own.map((panel) => panel.frames.length));
    const single = (box) => this.count === 1 && (item.isImage || box.first === 0);
    this.boxes = item.boxes
      .map((box) => (single(box) ? { ...box, first: 1, last: 1 } : box))
      .filter((box) => box.last >= 1 && box.first <= this.count);
    this.drawn = item.panels.map((panel) => this.figure(panel));
    const figures = (companion) => this.drawn.filter((one) => one.panel.companion === companion).map((one) => one.figure);
    byId("panels").replaceChildren(...figures(false));
    byId("companions").replaceChildren(...figures(true));
    byId("viewer").hidden = !own.length;
    byId("viewer").classList.toggle("many", own.length > 1);
    byId("beside").hidden = own.length === item.panels.length;
    byId("scrubber").hidden = byId("hint").hidden = this.count < 2;
    byId("tools").hidden = !this.boxes.length;
    byId("frame").max = this.count;
    const onFrames = Array.from({ length: this.count }, (_, at) => this.boxesOn(at + 1));
    byId("strip").replaceChildren(...(this.boxes.length ? Object.keys(SIDES).map((side) => this.strip(side, onFrames)) : []));
    const weights = onFrames.map((boxes) => boxes.reduce((sum, box) => sum + (box.side === "reference" ? 2 : 1), 0));
    this.go(frame ?? (this.boxes.length ? weights.indexOf(Math.max(...weights)) + 1 : Math.ceil(this.count / 2)));
  }

  boxesOn(frame) {
    return this.boxes.filter((box) => box.first <= frame && frame <= box.last);
  }

  figure(panel) {
    const [width, height] = panel.size;
    const image = svg("image", { width, height, preserveAspectRatio: "none" });
    const outlines = svg("g");
    const canvas = svg("svg", { role: "img", "aria-label": panel.label }, svg("rect", { class: "blank", width, height }), image, outlines);
    const markers = (panel.sides ?? []).map((side, at) =>
      html("span", { class: `side ${EDGES[at]}`, title: `The patient's ${side}` }, side[0].toUpperCase()),
    );
    const picture = html("div", { class: "picture" }, canvas, markers);
    if (panel.frames.length > 1) picture.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    const figure = html("figure", {}, picture, html("figcaption", { title: panel.label }, panel.label));
    return { panel, figure, canvas, image, outlines };
  }

  strip(side, onFrames) {
    const cells = onFrames.map((boxes, at) => {
      const marked = boxes.some((box) => box.side === side);
      return html("i", { class: marked ? "marked" : "", title: `Frame ${at + 1}`, click: () => this.go(at + 1) });
    });
    return html("div", {}, SIDES[side], html("span", { class: `cells ${side}` }, cells));
  }

  wheel(event) {
    if (event.ctrlKey) return;
    event.preventDefault();
    this.turned += event.deltaY * (event.deltaMode ? WHEEL_STEP : 1);
    if (Math.abs(this.turned) < WHEEL_STEP) return;
    this.go(this.frame + Math.sign(this.turned));
    this.turned = 0;
  }

  toggle(setting, button) {
    this[setting] = !this[setting];
    byId(button).setAttribute("aria-pressed", this[setting]);
    this.go(this.frame);
  }

  go(frame) {
    this.frame = Math.max(1, Math.min(frame, this.count));
    byId("frame").value = this.frame;
    byId("position").textContent = `Frame ${this.frame} of ${this.count}`;
    for (const cell of byId("strip").querySelectorAll(".current")) cell.classList.remove("current");
    for (const cells of byId("strip").querySelectorAll(".cells")) cells.children[this.frame - 1].classList.add("current");
    const boxes = this.outlined ? this.boxesOn(this.frame) : [];
    for (const { panel, canvas, image, outlines } of this.drawn) {
      const name = panel.frames[Math.min(this.frame, panel.frames.length) - 1];
      const region = this.region(panel);
      if (name) image.setAttribute("href", pictureUrl(this.item, name));
      else image.removeAttribute("href");
      canvas.setAttribute("viewBox", region.join(" "));
      const named = boxes.length <= MOST_NAMED && !panel.companion;
      outlines.replaceChildren(
        ...boxes.map((box) => rectangle(box, "halo")),
        ...boxes.map((box) => rectangle(box, `box ${box.side}`)),
        ...(named ? trackNames(boxes, Math.max(region[2], region[3]) / 36) : []),
      );
    }
  }

  // The whole picture or, zoomed, a square round all the item's boxes.
  region(panel) {
    const whole = Math.max(...panel.size);
    if (!this.zoomed || !this.boxes.length) return [0, 0, ...panel.size];
    const end = (pick, at) => pick(...this.boxes.map((box) => box.corners[at]));
    const [x1, y1, x2, y2] = [end(Math.min, 0), end(Math.min, 1), end(Math.max, 2), end(Math.max, 3)];
    const side = Math.max(x2 - x1, y2 - y1) + whole / 5;
    return side < whole ? [(x1 + x2 - side) / 2, (y1 + y2 - side) / 2, side, side] : [0, 0, ...panel.size];
  }
}

const rectangle = ({ corners: [x1, y1, x2, y2] }, style) =>
  svg("rect", { class: style, x: x1, y: y1, width: x2 - x1 || 0.01, height: y2 - y1 || 0.01 });

// A reference is named above its box and a prediction below, each a line further out where that place is taken.
function trackNames(boxes, letter) {
  const taken = [];
  return boxes.map(({ corners: [x1, y1, x2, y2], side, track }) => {
    const above = side === "reference";
    const x = (x1 + x2) / 2;
    let y = above ? Math.max(y1 - letter / 3, letter) : y2 + letter * 1.1;
    while (taken.some((other) => Math.abs(other.x - x) < 4 * letter && Math.abs(other.y - y) < letter)) {
      y += ((above ? -1 : 1) * letter) / 2;
    }
    taken.push({ x, y });
    return svg("text", { class: side, x, y, "font-size": letter }, track);
  });
}
