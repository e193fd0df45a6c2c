// The viewer's place: the scan, what lies on it and where one looks. It is read from the address and written to it here.

const LAYERS = ["other", "mask", "predicted", "otherMask", "probabilities"];
const LAYOUTS = ["beside", "chequerboard", "blend"];
const NO_MASK = "none"; // without any `otherMask`, the compared scan gets its own
const NO_BOX_SET = "-"; // which no set can be called
const MOST_ZOOM = 32;

const rounded = (value) => Number(value.toPrecision(6));
const middleOf = (scan) => scan.shape.map((length) => length / 2);

// The numbers of "1,2,3", or null unless there are `count` of them.
function numbers(text, count) {
  const values = `${text ?? ""}`.split(",").filter(Boolean).map(Number);
  return values.length === count && values.every(Number.isFinite) ? values : null;
}

function windowOf(text, windows) {
  const ends = numbers(text, 2);
  return ends && ends[0] < ends[1] ? ends : windows.automatic;
}

// The part of a place that is about the open scan. `centres` has the point in the middle of each plane's picture.
function placeOn(scan, wanted) {
  const at = numbers(wanted.at, 3) ?? middleOf(scan);
  const zoom = numbers(wanted.zoom, 1)?.[0] ?? 1;
  const centre = numbers(wanted.centre, 3) ?? (zoom > 1 ? at.map((index) => index + 0.5) : middleOf(scan));
  return {
    key: scan.key,
    at,
    volume: numbers(wanted.volume, 1)?.[0] ?? 0,
    window: windowOf(wanted.window, scan.windows),
    zoom,
    centres: [0, 3, 6].map((first) => numbers(wanted.centre, 9)?.slice(first, first + 3) ?? centre),
    plane: [0, 1, 2].find((axis) => `${axis}` === `${wanted.plane}`) ?? 0,
    hide: `${wanted.hide ?? ""}`.split(",").filter(Boolean),
    ...placeOfBoxSet(scan, wanted),
  };
}

// The wanted box set or else the first, from the wanted confidence or else its own threshold.
function placeOfBoxSet({ boxSets }, wanted) {
  const named = boxSets.find(({ name }) => name === wanted.boxSet);
  const chosen = named ?? (wanted.boxSet === NO_BOX_SET ? null : boxSets[0]);
  const confidence = named && numbers(wanted.confidence, 1)?.[0];
  const none = boxSets.length ? NO_BOX_SET : null;
  return { boxSet: chosen?.name ?? none, confidence: confidence ?? chosen?.threshold };
}

// The part that is about the scans laid on it. PET and another modality are blended, unless a layout is wanted.
function placeOfLayers(scan, layers, wanted) {
  const { other, probabilities } = layers;
  const fused = other && (scan.modality === "PT") !== (other.modality === "PT");
  const channels = probabilities?.channels.map(([channel]) => channel) ?? [];
  return {
    ...Object.fromEntries(LAYERS.map((name) => [name, layers[name]?.key ?? ""])),
    otherWindow: other && windowOf(wanted.otherWindow, other.windows),
    layout: LAYOUTS.find((layout) => layout === wanted.layout) ?? (fused ? "blend" : "beside"),
    opacity: clamp(numbers(wanted.opacity, 1)?.[0] ?? 0.6, 0, 1),
    threshold: clamp(numbers(wanted.threshold, 1)?.[0] ?? 0.5, 0.01, 1),
    channel: channels.find((channel) => `${channel}` === `${wanted.channel}`) ?? channels[0],
  };
}

function keepWithin(place, { shape, volumes }) {
  place.at = place.at.map((index, axis) => clamp(Math.floor(index), 0, shape[axis] - 1));
  place.centres = place.centres.map((centre) => centre.map((edge, axis) => rounded(clamp(edge, 0, shape[axis]))));
  place.volume = clamp(Math.floor(place.volume), 0, volumes - 1);
  place.zoom = rounded(clamp(place.zoom, 1, MOST_ZOOM));
}

// Settings that have no effect are left out.
function addressOf({ centres, ...place }) {
  const { other, layout, probabilities } = place;
  return {
    ...place,
    centre: centres.every((centre) => `${centre}` === `${centres[0]}`) ? centres[0] : centres.flat(),
    volume: place.volume || null,
    otherMask: other && (place.otherMask || NO_MASK),
    layout: other && layout,
    opacity: other && layout === "blend" ? place.opacity : null,
    threshold: probabilities && place.threshold,
    hide: place.hide.join(),
  };
}

// The same anatomy and plane in another scan of the subject, as an address has them; nothing if it lies outside that scan.
function placeMovedTo(scan, { at, centres, zoom, plane }) {
  const matrix = scan.fromPrevious;
  const moved = (index) => matrix.map((row) => index.reduce((sum, value, axis) => sum + row[axis] * value, row[3]));
  const voxel = matrix && moved(at).map(Math.round);
  if (!voxel?.every((index, axis) => index >= 0 && index < scan.shape[axis])) return {};
  const reach = matrix.map((row, axis) => Math.abs(row[plane]) * scan.spacing[axis]);
  const sameVoxels = `${voxel}` === `${at}` && matrix.every((row, axis) => Math.abs(row[axis] - 1) < 1e-4);
  return { at: voxel, zoom, plane: reach.indexOf(Math.max(...reach)), centre: sameVoxels && zoom > 1 ? centres.flat() : null };
}
