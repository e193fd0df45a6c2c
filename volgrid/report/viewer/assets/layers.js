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
    const drawnOnIt = visitOf(other.key) === visitOf(scan.key) && !predicted && other.ownsMask && other.mask;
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
  visits = null; // the keys of the `open` scan and the `other`, if the person last compared two visits

  constructor(list) {
    this.list = list;
  }

  // The layers of those `names` were chosen. One that a scan's visit lacks is remembered for the next that has it.
  noteLayers(scan, place, names) {
    for (const name of names) this.sequences[name] = visitOf(place[name]) === visitOf(scan.key) ? sequenceOf(place[name]) : null;
    if (names.includes("other")) {
      const apart = place.other && visitOf(place.other) !== visitOf(scan.key);
      this.visits = apart ? { open: scan.key, other: place.other } : null;
    }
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

  // A mask that vanished would look like a lesion that has gone, so a scan without one of its own keeps the last.
  maskFor(scan, place) {
    const ofAnotherVisit = place.mask && visitOf(place.mask) !== visitOf(place.key);
    if (ofAnotherVisit && visitOf(scan.key) === visitOf(place.key)) return place.mask;
    const chosen = inVisit(scan, this.sequences.mask);
    const last = scan.ownsMask ? null : inVisit(scan, sequenceOf(place.mask));
    return chosen ?? last ?? scan.mask;
  }

  // The scan of another visit to compare `scan` with: in the visit of the same name as before, or else in the nearest.
  otherVisitFor(scan) {
    const { list, visits: { open, other } } = this;
    const images = list.beside(scan.key, "image").filter((key) => visitOf(key) !== visitOf(scan.key));
    const named = (sequence) => images.filter((key) => sequenceOf(key) === sequence);
    const alike = sequenceOf(open) === sequenceOf(other) ? named(sequenceOf(scan.key)) : [];
    const keys = alike.length ? alike : named(sequenceOf(other));
    const earlier = keys.findLast((key) => list.rank(key) < list.rank(scan.key));
    const later = keys.find((key) => list.rank(key) > list.rank(scan.key));
    const nearest = list.rank(other) < list.rank(open) ? (earlier ?? later) : (later ?? earlier);
    return keys.find((key) => sessionOf(key) === sessionOf(other)) ?? nearest;
  }

  otherFor(scan, place) {
    if (this.visits) return this.otherVisitFor(scan);
    const sameSubject = subjectOf(place.other) === subjectOf(scan.key);
    return inVisit(scan, this.sequences.other) ?? (sameSubject ? place.other : null);
  }

  // The address for a scan that is chosen while the viewer is at `place`.
  addressFor(scan, place) {
    const [predicted, probabilities] = ["predicted", "probabilities"].map((name) => inVisit(scan, this.sequences[name]));
    const compared = this.otherFor(scan, place);
    const { hide, opacity, threshold, channel, boxSet, confidence } = place;
    return {
      ...{ hide, opacity, threshold, channel, boxSet, confidence, predicted, probabilities },
      ...placeMovedTo(scan, place),
      layout: place.other && place.layout,
      other: compared === scan.key ? null : compared,
      mask: this.maskFor(scan, place),
      window: this.windowFor(scan),
    };
  }
}
