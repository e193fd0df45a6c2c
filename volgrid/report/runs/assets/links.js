// Links from the items of a run of masks to the viewer. A review serves one, and a report is given the address of one.

const viewerField = byId("viewer-address");

function viewerAddress() {
  if (!viewerField) return "viewer/";
  return viewerField.value.match(/http:\/\/(127\.0\.0\.1|localhost)(:\d+)?\/[\w-]+\/(viewer\/)?/)?.[0];
}

// It opens the case with both masks, where they differ most in the item's labels. Nothing, if no store holds the case.
function viewerLink(run, row) {
  if (!run.places) return [];
  const place = queryOf(Object.fromEntries(Object.entries(run.places).map(([name, column]) => [name, decoded(column, row)])));
  const aim = () => (link.href = `${viewerAddress() ?? ""}#${place}`);
  const click = (event) => {
    aim();
    if (viewerAddress()) return;
    event.preventDefault();
    viewerField.setCustomValidity("Run `volgrid view STORE`, and paste here the address that it prints.");
    viewerField.reportValidity();
  };
  const link = html("a", { class: "to-viewer", target: "volgrid-viewer", pointerdown: aim, click }, "Open in the viewer");
  aim();
  return link;
}

if (viewerField) {
  viewerField.value = recall("sessionStorage", "viewer") ?? "";
  viewerField.addEventListener("input", () => {
    viewerField.setCustomValidity("");
    remember("sessionStorage", "viewer", viewerField.value);
  });
}
