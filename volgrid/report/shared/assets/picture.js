// The frame viewer: one frame with its masks, boxes, side markers and caption, at any zoom.

const EDGES = ["left", "right", "top", "bottom"];
const WHEEL_STEP = 40;
const MOST_NAMED = 24;
const MOST_IMAGES = 96;
const SQUARES = 8;

const images = new Map();

// A source is a route of the server, or the name of a picture that the page holds.
function loadImage(source) {
  const held = byId(`picture-${source}`);
  const decode = (image) => image.decode().then(() => image);
  const download = () => fetched(source, "blob").then(createImageBitmap);
  const image = images.get(source) ?? (held ? decode(html("img", { src: held.textContent })) : download());
  images.delete(source);
  images.set(source, image);
  if (images.size > MOST_IMAGES) images.delete(images.keys().next().value);
  image.catch(() => images.delete(source));
  return image;
}

class Picture {
  // `size` is the frame's width and height, in the units of its boxes. `step` is called when the wheel turns.
  constructor({ label, size, sides }, step) {
    Object.assign(this, { size, region: [0, 0, ...size], frame: { layers: [] }, images: [], turned: 0 });
    this.canvas = html("canvas");
    this.shapes = svg("svg", { role: "img", "aria-label": label });
    this.place = html("span", { class: "place" });
    this.fault = html("p", { class: "fault", role: "alert" });
    this.caption = html("span");
    const markers = (sides ?? []).map((side, at) =>
      html("abbr", { class: `side ${EDGES[at]}`, title: `The patient's ${side}` }, side[0].toUpperCase()),
    );
    this.area = html("div", { class: "picture" }, this.canvas, this.shapes, markers, this.fault);
    this.figure = html("figure", {}, this.area, html("figcaption", { title: label }, html("b", {}, label), this.caption, this.place));
    this.load = newestOnly((frame) => this.arrive(frame));
    if (step) this.area.addEventListener("wheel", (event) => this.wheel(event, step), { passive: false });
    new ResizeObserver(() => this.paint()).observe(this.area);
  }

  // A frame has `layers` of {source, crisp, chequered, opacity}, and may have `boxes`, a `crosshair`, a `caption`, a `place`,
  // and the layers that are likely to come `next`.
  // They change together, once the layers have come, so a box is never seen on another frame's pixels.
  async show(frame) {
    this.figure.setAttribute("aria-busy", true);
    await this.load(frame);
    this.figure.setAttribute("aria-busy", false);
  }

  async arrive(frame) {
    const loaded = await Promise.allSettled(frame.layers.map(({ source }) => loadImage(source)));
    for (const { source } of frame.next ?? []) loadImage(source);
    const images = loaded.map(({ value }) => value);
    const alike = (layer, at) => images[at] === this.images[at] && layer.opacity === this.frame.layers[at].opacity;
    const same = images.length === this.images.length && frame.layers.every(alike);
    Object.assign(this, { frame, images });
    write(this.fault, loaded.find(({ reason }) => reason)?.reason.message);
    write(this.caption, frame.caption);
    write(this.place, frame.place);
    if (same) this.annotate();
    else this.paint();
  }

  // Shows [x, y, width, height] of the frame, as large as fits.
  look(region) {
    if (`${region}` === `${this.region}`) return;
    this.region = region;
    this.paint();
  }

  // The screen's pixels for each unit of the frame, and where the frame's corner lies.
  get fit() {
    const { width, height } = this.area.getBoundingClientRect();
    const [x, y, across, down] = this.region;
    const scale = Math.min(width / across, height / down);
    return { width, height, scale, left: width / 2 - (x + across / 2) * scale, top: height / 2 - (y + down / 2) * scale };
  }

  pointAt({ clientX, clientY }) {
    const [{ scale, left, top }, { x, y }] = [this.fit, this.area.getBoundingClientRect()];
    return [(clientX - x - left) / scale, (clientY - y - top) / scale];
  }

  paint() {
    const [{ width, height, scale, left, top }, ratio, { canvas, size }] = [this.fit, devicePixelRatio, this];
    if (!scale) return;
    const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    const context = canvas.getContext("2d", { alpha: false });
    context.resetTransform();
    context.clearRect(0, 0, across, down);
    context.setTransform(scale * ratio, 0, 0, scale * ratio, left * ratio, top * ratio);
    context.fillStyle = "#262c35";
    if (!this.frame.layers.some((layer) => !layer.crisp)) context.fillRect(0, 0, ...size);
    this.frame.layers.forEach(({ crisp, chequered, opacity }, at) => {
      const image = this.images[at];
      if (!image) return;
      context.save();
      if (chequered) context.clip(chequers(size));
      context.globalAlpha = opacity ?? 1;
      context.imageSmoothingEnabled = !crisp || size[0] * scale * ratio < 2 * image.width;
      context.drawImage(image, 0, 0, ...size);
      context.restore();
    });
    this.annotate();
  }

  annotate() {
    const { boxes = [], crosshair, unnamed } = this.frame;
    const pixel = 1 / (this.fit.scale || 1);
    const wanted = JSON.stringify([boxes, crosshair, unnamed, pixel, this.region]);
    if (wanted === this.annotated) return;
    this.annotated = wanted;
    this.shapes.setAttribute("viewBox", this.region.join(" "));
    this.shapes.replaceChildren(
      ...(crosshair ? [cross(crosshair, this.size, 9 * pixel)] : []),
      ...boxes.map((box) => rectangle(box, "halo")),
      ...boxes.map((box) => rectangle(box, `box ${box.side}`)),
      ...(unnamed || boxes.length > MOST_NAMED ? [] : boxNames(boxes, 12 * pixel)),
    );
  }

  wheel(event, step) {
    if (event.ctrlKey) return;
    event.preventDefault();
    this.turned += event.deltaY * (event.deltaMode ? WHEEL_STEP : 1);
    if (Math.abs(this.turned) < WHEEL_STEP) return;
    step(Math.sign(this.turned));
    this.turned = 0;
  }
}

function chequers([width, height]) {
  const [path, side] = [new Path2D(), Math.max(width, height) / SQUARES];
  for (let row = 0; row < SQUARES; row++) {
    for (let column = 1 - (row % 2); column < SQUARES; column += 2) path.rect(column * side, row * side, side, side);
  }
  return path;
}

// It leaves a gap, so that the voxel under it can be seen.
const cross = ([x, y], [width, height], gap) =>
  svg("path", { class: "crosshair", d: `M0 ${y}H${x - gap}M${x + gap} ${y}H${width}M${x} 0V${y - gap}M${x} ${y + gap}V${height}` });

const rectangle = ({ corners: [x1, y1, x2, y2] }, style) =>
  svg("rect", { class: style, x: x1, y: y1, width: x2 - x1 || 0.01, height: y2 - y1 || 0.01 });

// A reference is named above its box and a prediction below, each a line further out where that place is taken.
function boxNames(boxes, letter) {
  const taken = [];
  return boxes.map(({ corners: [x1, y1, x2, y2], side, track, score }) => {
    const name = typeof score === "number" ? `${track} · ${score.toFixed(2)}` : track;
    const above = side === "reference";
    const [x, reach] = [(x1 + x2) / 2, 0.35 * letter * name.length];
    let y = above ? Math.max(y1 - letter / 3, letter) : y2 + letter * 1.1;
    while (taken.some((other) => Math.abs(other.x - x) < reach + other.reach && Math.abs(other.y - y) < letter)) {
      y += ((above ? -1 : 1) * letter) / 2;
    }
    taken.push({ x, y, reach });
    return svg("text", { class: side, x, y, "font-size": letter }, name);
  });
}
