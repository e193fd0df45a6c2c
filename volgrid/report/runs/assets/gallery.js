// Each label's worst case, under the masks' scores. Those without a picture are listed after the others.

function showGallery(data, onChoose) {
  data.runs.forEach((run, at) => {
    if (!run.worstByLabel.length || !byId("masks")) return;
    const panelOf = (row) => data.details[`${at}/${row}`]?.panels[0];
    const entry = (row) => {
      const text = `${decoded(run.labels, row) || run.ids[row]}: ${percent(run.scores[row])}`;
      const links = html("p", { class: "buttons" }, html("button", { click: () => onChoose(run, row) }, text), viewerLink(run, row));
      return html("div", {}, panelOf(row) ? worstPicture(panelOf(row)) : [], links, html("p", { class: "quiet" }, run.reasons[row]));
    };
    const [drawn, listed] = [run.worstByLabel.filter(panelOf), run.worstByLabel.filter((row) => !panelOf(row))];
    const rest = `${counted(drawn.length)} of ${counted(run.worstByLabel.length)} labels are drawn, and the others are listed here.`;
    const legend = html("div", { class: "buttons masks" }, [...byId("colours").children].map((key) => key.cloneNode(true)));
    byId("masks").append(
      html("h3", {}, `Each label's worst case${data.runs.length > 1 ? ` in ${run.name}` : ""}`),
      ...(drawn.length ? [legend, html("div", { class: "gallery" }, drawn.map(entry))] : []),
      ...(listed.length ? noteList([`${rest} To draw them all, give --examples ${run.worstByLabel.length}.`]) : []),
      html("div", { class: "gallery" }, listed.map(entry)),
    );
  });
}

function worstPicture(panel) {
  const picture = new Picture(panel);
  picture.look(regionRound(panel, panel.marked ? [panel.marked] : []));
  picture.show(frameOf(panel, panel.start));
  return picture.figure;
}
