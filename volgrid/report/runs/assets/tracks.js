// An item's tracks as a table: each lesion, its frames and what became of its boxes.

const MOST_TRACKS = 200;

const BELOW = "below the threshold";

// References come first, then the predictions that match one, then invented ones, and last those that were not graded.
function trackRank(boxes) {
  if (boxes[0].side === "reference") return 0;
  if (boxes.some((box) => box.cause && box.cause !== "invented")) return 1;
  return boxes.some((box) => box.cause) ? 2 : 3;
}

function trackRow(name, boxes, viewer, confident) {
  const first = Math.min(...boxes.map((box) => box.first));
  const last = Math.max(...boxes.map((box) => box.last));
  const frames = last === 0 ? (viewer.count > 1 ? "none given" : "–") : first === last ? `${first}` : `${first}–${last}`;
  const beyond = viewer.count > 1 && last > viewer.count ? ", past the last" : "";
  const causes = [...Map.groupBy(boxes, (box) => box.cause ?? BELOW)];
  const outcome = causes.map(([cause, some]) => (boxes.length > 1 ? `${some.length} ` : "") + words(cause)).join(", ");
  const graded = boxes.filter((box) => box.cause);
  const iou = graded.reduce((sum, box) => sum + (box.iou ?? 0), 0) / (graded.length || 1);
  const confidence = boxes[0].score === null ? "" : Math.max(...boxes.map((box) => box.score)).toFixed(2);
  const jump = html("button", { click: () => viewer.go(Math.floor((first + last) / 2)) }, name);
  const cells = [jump, boxes[0].label ?? "", frames + beyond, outcome, iou.toFixed(2), ...(confident ? [confidence] : [])];
  return html("tr", {}, cells.map((cell) => html("td", {}, cell)));
}

function showTracks(boxes, viewer) {
  const tracks = [...Map.groupBy(boxes, (box) => box.track)].sort(([, one], [, other]) => trackRank(one) - trackRank(other));
  const confident = boxes.some((box) => box.score !== null);
  const columns = ["Track", "Label", "Frames", "Outcome", "IoU", ...(confident ? ["Confidence"] : [])];
  const headings = html("tr", {}, columns.map((text) => html("th", {}, text)));
  const rows = tracks.slice(0, MOST_TRACKS).map(([name, some]) => trackRow(name, some, viewer, confident));
  const rest = tracks.length > MOST_TRACKS ? `… and ${counted(tracks.length - MOST_TRACKS)} more` : "";
  byId("tracks").replaceChildren(rows.length ? html("table", {}, headings, rows) : "", rest);
}
