// The scans that are laid on the open one, and the choices that follow a person from scan to scan.

// The scan of that sequence in the visit of `scan`, if it has one.
const inVisit = (scan, sequence) => (scan.sequences.includes(sequence) ? `${visitOf(scan.key)}/${sequence}` : null);

// The scans that could be laid on `scan`, and why any could not. A prediction that is no mask is taken as probabilities.
async function loadLayers(scan, wanted) {
  const [layers, faults] = [{}, []];
  const load = async (name, other) => {
    if (!other || other === NO_MASK) return;
    await request(`layer?${queryOf({ key: scan.key, other })}`).then(
      (layer) => (layers[name] = layer),
      (error) => faults.push(error.message),
    );
  };
  await Promise.all(["other", "mask", "predicted", "probabilities"].map((name) => load(name, wanted[name])));
  if (layers.predicted?.kind === "image") layers.probabilities ??= layers.predicted;
  if (!layers.mask || layers.predicted?.kind !== "mask" || layers.predicted.key === layers.mask.key) delete layers.predicted;
  if (layers.probabilities && !layers.probabilities.channels.length) {
    faults.push(`${layers.probabilities.key} is no image of values from 0 to 1, so it is not shown as probabilities.`);
    delete layers.probabilities;
  }
  const { other, mask, predicted } = layers;
  if (other) {
    // Beside the open scan, the other has its visit's masks of the same names, or else the mask that was drawn on it.
    const twin = (layer) => layer && inVisit(other, sequenceOf(layer.key));
    const drawnOnIt = visitOf(other.key) === visitOf(scan.key) && !predicted && other.mask;
    const own = wanted.otherMask ?? (drawnOnIt || twin(mask) || other.mask);
    await Promise.all([load("otherMask", own), load("otherPredicted", own === twin(mask) && twin(predicted))]);
  }
  return [layers, faults];
}

// A window suits scans in the same units or, where they have none, of the same sequence.
const windowKind = (scan) => `${scan.modality} ${scan.units ?? sequenceOf(scan.key)}`;

class Habits {
  windows = new Map();
  sequences = {};

  // The layers of those `names` were chosen. One that a scan's visit lacks is remembered for the next that has it.
  noteLayers(scan, place, names) {
    for (const name of names) this.sequences[name] = visitOf(place[name]) === visitOf(scan.key) ? sequenceOf(place[name]) : null;
    if (names.includes("mask") || names.includes("predicted")) {
      this.sequences.mask = place.predicted || place.mask !== scan.mask ? sequenceOf(place.mask) : null;
    }
  }

  noteWindow(scan, ends) {
    this.windows.set(windowKind(scan), `${ends}` === `${scan.windows.automatic}` ? null : ends);
  }

  windowFor(scan) {
    return scan && this.windows.get(windowKind(scan));
  }

  // The address for a scan that is chosen while the viewer is at `place`.
  addressFor(scan, place) {
    const [other, mask, predicted, probabilities] = ["other", "mask", "predicted", "probabilities"].map((name) =>
      inVisit(scan, this.sequences[name]),
    );
    const compared = other ?? (subjectOf(place.other) === subjectOf(scan.key) ? place.other : null);
    const { hide, opacity, threshold, channel, boxSet, confidence } = place;
    return {
      ...{ hide, opacity, threshold, channel, boxSet, confidence, predicted, probabilities },
      ...placeMovedTo(scan, place),
      layout: place.other && place.layout,
      other: compared === scan.key ? null : compared,
      mask: mask ?? scan.mask,
      window: this.windowFor(scan),
    };
  }
}
