// Each label's worst case, under the masks' scores.

function showGallery(data, onChoose) {
  data.runs.forEach((run, at) => {
    const cases = (run.worstByLabel ?? []).flatMap((row) => {
      const { panels: [panel], facts } = data.details[`${at}/${row}`];
      if (!panel) return [];
      const picture = new Picture(panel);
      picture.look(regionRound(panel, panel.marked ? [panel.marked] : []));
      picture.show(frameOf(panel, panel.start));
      const button = html("button", { click: () => onChoose(run, row) }, `${facts.Label}: ${percent(run.scores[row])}`);
      return html("div", {}, picture.figure, html("p", {}, button), html("p", { class: "quiet" }, run.reasons[row]));
    });
    if (!cases.length) return;
    const keys = ["reference", "predicted", "both"].map((side) => html("span", { class: `key ${side}` }, SIDES[side] ?? "Both"));
    byId("masks").append(
      html("h3", {}, `Each label's worst case${data.runs.length > 1 ? ` in ${run.name}` : ""}`),
      html("div", { class: "buttons masks" }, keys),
      html("div", { class: "gallery" }, cases),
    );
  });
}
