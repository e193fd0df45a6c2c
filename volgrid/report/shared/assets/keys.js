// The keyboard. A text field or a menu that has the focus keeps every key, and the page has the rest.

const FIELDS = "select, input:not([type=range])";

// `actions` are by the key's name in lower case, and a button with that name as its `data-key` does the same.
// Enter and Escape in a field give the focus back to `stage`, and so does choosing from a menu with the pointer.
// A field hears of Enter by the event "entered". Escape also empties a search.
function listenToKeys(actions, stage, engaged = () => true) {
  const release = () => stage.focus({ preventScroll: true });
  let pointed = false;
  for (const button of document.querySelectorAll("[data-key]")) button.addEventListener("click", actions[button.dataset.key]);
  document.addEventListener("pointerdown", () => (pointed = true));
  document.addEventListener("change", ({ target }) => pointed && target.matches("select") && release(), true);
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    pointed = false;
    if (target.matches(FIELDS)) {
      if (!["Enter", "Escape"].includes(key) || event.isComposing) return;
      if (target.matches("select")) event.preventDefault();
      if (key === "Enter") target.dispatchEvent(new Event("entered"));
      if (key === "Escape" && target.matches("[type=search]")) emptySearch(target);
      return release();
    }
    const slides = target.matches("input") && /^Arrow(Left|Right)/.test(key);
    const action = actions[key?.toLowerCase()];
    if (!action || slides || !engaged() || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  });
}

// Some browsers would empty it too, but they tell nobody once the focus has left.
function emptySearch(field) {
  if (!field.value) return;
  field.value = "";
  field.dispatchEvent(new Event("input"));
}

// The keys that move through a stack of frames.
const frameKeys = (step) => ({
  arrowup: () => step(-1),
  arrowdown: () => step(1),
  pageup: () => step(-10),
  pagedown: () => step(10),
});
