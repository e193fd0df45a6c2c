// The controls beside the planes. They show the viewer's place, and change it.

const NUMBERS = ["volume", "opacity", "threshold", "channel", "confidence"];

const shortName = (key) => key.slice(key.indexOf("/") + 1);

// Leaves a menu alone while its options stay the same, so that an open one is not disturbed.
function offer(select, options, value) {
  if (select.dataset.options !== `${options}`) {
    select.dataset.options = options;
    select.replaceChildren(...options.map(([value, text]) => html("option", { value }, text)));
  }
  select.value = value;
}

class Controls {
  constructor(viewer, list) {
    Object.assign(this, { viewer, list });
    for (const name of LAYERS) byId(name).addEventListener("change", ({ target }) => viewer.lay({ [name]: target.value }));
    for (const name of NUMBERS) byId(name).addEventListener("input", ({ target }) => viewer.set({ [name]: Number(target.value) }));
    byId("volume").addEventListener("change", () => drawLabels(viewer));
    byId("boxSet").addEventListener("change", ({ target }) => viewer.set(placeOfBoxSet(viewer.scan, { boxSet: target.value })));
    byId("layout").addEventListener("change", ({ target }) => viewer.set({ layout: target.value }));
    byId("tool").addEventListener("change", () => this.draw());
    for (const name of ["window", "otherWindow"]) {
      const [preset, level, width] = byId(name).querySelectorAll("select, input");
      const typed = () => viewer.setWindow(name, level.valueAsNumber, width.valueAsNumber);
      preset.addEventListener("change", () => viewer.set({ [name]: viewer.windows(name)[preset.value] ?? viewer.place[name] }));
      for (const input of [level, width]) input.addEventListener("change", typed);
    }
  }

  // What changes only with the scan, or with those laid on it.
  drawScan() {
    const { scan, layers, place } = this.viewer;
    const [images, masks] = ["image", "mask"].map((kind) => this.list.beside(scan.key, kind));
    const choices = { other: images, mask: masks, predicted: masks, otherMask: masks, probabilities: scan.probabilities };
    for (const name of LAYERS) {
      const taken = { other: scan.key, predicted: place.mask }[name];
      const keys = [...new Set([...choices[name], place[name]])].filter((key) => key && key !== taken);
      offer(byId(name), [["", "none"], ...keys.map((key) => [key, shortName(key)])], place[name]);
    }
    offer(byId("boxSet"), [[NO_BOX_SET, "none"], ...scan.boxSets.map(({ name }) => [name, name])], place.boxSet);
    byId("boxSets").hidden = !scan.boxSets.length;
    const channels = layers.probabilities?.channels ?? [];
    offer(byId("channel"), channels, place.channel);
    byId("channels").hidden = channels.length < 2;
    byId("likelihoods").hidden = !place.probabilities && !scan.probabilities.length;
    byId("thresholds").hidden = !place.probabilities;
    byId("facts").replaceChildren(...factList(scan.facts));
    byId("key").textContent = document.title = scan.key;
    byId("volume").max = scan.volumes - 1;
    byId("volumes").hidden = scan.volumes < 2;
    byId("layouts").hidden = byId("otherWindow").hidden = !place.other;
    byId("predictions").hidden = !place.mask;
    byId("legend").hidden = !place.predicted;
    byId("controls").hidden = false;
  }

  // Moving the crosshair changes none of them.
  draw() {
    const { place, beside, scan, layers, boxSet } = this.viewer;
    const masks = place.mask || (beside && place.otherMask);
    const boxes = scan.boxes.length || boxSet || (beside && layers.other.boxes.length);
    for (const name of place.other ? ["window", "otherWindow"] : ["window"]) this.drawWindow(name);
    for (const button of document.querySelectorAll("[data-shows]")) {
      button.setAttribute("aria-pressed", !place.hide.includes(button.dataset.shows));
      button.hidden = !{ masks, boxes, probabilities: place.probabilities, crosshair: true }[button.dataset.shows];
    }
    for (const name of ["layout", ...NUMBERS]) byId(name).value = place[name];
    byId("otherMasks").hidden = !beside;
    byId("opacities").hidden = !place.other || place.layout !== "blend";
    write(byId("opacities").firstChild, `Opacity ${percent(place.opacity)}`);
    write(byId("thresholds").firstChild, `Threshold ${place.threshold.toFixed(2)}`);
    byId("confidences").hidden = typeof boxSet?.threshold !== "number";
    write(byId("confidences").firstChild, `Confidence ≥ ${place.confidence?.toFixed(2)}`);
    write(byId("volumes").firstChild, `Volume ${place.volume} of 0 to ${scan.volumes - 1}`);
    write(byId("zoom"), percent(place.zoom));
    byId("planes").classList.toggle("beside", beside);
    byId("planes").dataset.tool = byId("tool").value;
  }

  drawWindow(name) {
    const [preset, level, width] = byId(name).querySelectorAll("select, input");
    const [[low, high], presets] = [this.viewer.place[name], Object.entries(this.viewer.windows(name))];
    const chosen = presets.find(([, ends]) => `${ends}` === `${[low, high]}`)?.[0] ?? "custom";
    const names = presets.map(([text]) => text).concat(chosen === "custom" ? [chosen] : []);
    offer(preset, names.map((text) => [text, text]), chosen);
    [level.value, width.value] = [rounded((low + high) / 2), rounded(high - low)];
  }
}
