// An item's tracks as a table: each lesion, its frames and what became of its boxes.

const MOST_TRACKS = 200;

function trackRow(name, boxes, viewer) {
  const first = Math.min(...boxes.map((box) => box.first));
  const last = Math.max(...boxes.map((box) => box.last));
  const frames = last === 0 ? (viewer.count > 1 ? "none given" : "–") : first === last ? `${first}` : `${first}–${last}`;
  const beyond = viewer.count > 1 && last > viewer.count ? ", past the last" : "";
  const causes = [...Map.groupBy(boxes, (box) => box.cause)];
  const outcome = causes.map(([cause, some]) => (boxes.length > 1 ? `${some.length} ` : "") + words(cause)).join(", ");
  const iou = boxes.reduce((sum, box) => sum + (box.iou ?? 0), 0) / boxes.length;
  const jump = html("button", { click: () => viewer.go(Math.floor((first + last) / 2)) }, name);
  const cells = [jump, boxes[0].label ?? "", frames + beyond, outcome, iou.toFixed(2)];
  return html("tr", {}, cells.map((cell) => html("td", {}, cell)));
}

function showTracks(boxes, viewer) {
  const tracks = [...Map.groupBy(boxes, (box) => box.track)];
  const headings = html("tr", {}, ["Track", "Label", "Frames", "Outcome", "IoU"].map((text) => html("th", {}, text)));
  const rows = tracks.slice(0, MOST_TRACKS).map(([name, some]) => trackRow(name, some, viewer));
  const rest = tracks.length > MOST_TRACKS ? `… and ${counted(tracks.length - MOST_TRACKS)} more` : "";
  byId("tracks").replaceChildren(rows.length ? html("table", {}, headings, rows) : "", rest);
}
