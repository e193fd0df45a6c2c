// The buttons that jump to a mask's labels and to a scan's findings.

// How a label's prediction agrees with its reference. Dice is rounded down, so that only equal labels have 100%.
function agreementOf({ reference, predicted, both }) {
  const dice = (2 * both) / (reference + predicted);
  return { dice, text: !predicted ? "missed" : !reference ? "only predicted" : `${Math.floor(100 * dice)}%` };
}

// With a prediction, the labels of both masks are listed, and the worst come first once they have been compared.
async function drawLabels(viewer) {
  const { layers, place } = viewer;
  const { mask, predicted } = layers;
  const labels = new Map([mask, predicted, mask].flatMap((layer) => layer?.labels ?? []).map((label) => [label.value, label]));
  const button = ({ value, name, colour, dice, text }) => {
    const swatch = predicted ? [] : svg("svg", {}, svg("rect", { width: 10, height: 10, fill: colour }));
    const title = dice < 1 ? "Go to where the two differ most. The figure is Dice" : "Go to its largest part";
    const score = text ? [" ", html("b", { class: dice < 1 ? "differs" : "" }, text)] : [];
    return html("button", { click: () => viewer.goTo(value), title }, swatch, name, score);
  };
  byId("labels").replaceChildren(...[...labels.values()].map(button));
  write(byId("agreement"), predicted && "Comparing…");
  if (!predicted) return;
  const query = queryOf({ key: place.key, mask: mask.key, predicted: predicted.key, volume: place.volume });
  const counts = await request(`agreement?${query}`).catch((error) => error);
  if (viewer.layers !== layers || viewer.place.volume !== Number(new URLSearchParams(query).get("volume"))) return;
  if (counts instanceof Error) return write(byId("agreement"), counts.message);
  const compared = counts.map((one) => ({ value: one.value, name: `Label ${one.value}`, ...labels.get(one.value), ...agreementOf(one) }));
  byId("labels").replaceChildren(...compared.sort((a, b) => a.dice - b.dice).map(button));
  write(byId("agreement"), `Labels that differ: ${compared.filter(({ dice }) => dice < 1).length} of ${compared.length}.`);
}

// Each click on a finding goes to its next place.
function drawFindings(viewer) {
  const entry = ({ label, sentence, places }) => {
    let turn = 0;
    const where = html("small", {}, places.length > 1 ? `${places.length} places` : places.length ? "" : "whole scan");
    const click = () => {
      const at = turn++ % places.length;
      if (places.length > 1) write(where, `${at + 1} of ${places.length}`);
      viewer.goToFinding(places[at]);
    };
    const parts = [html("b", {}, label), where, sentence ? html("span", { class: "sentence" }, sentence) : []];
    return html("li", {}, html("button", places.length ? { click } : { disabled: "" }, ...parts));
  };
  byId("findings").replaceChildren(...viewer.scan.findings.map(entry));
  byId("found").hidden = !viewer.scan.findings.length;
}
