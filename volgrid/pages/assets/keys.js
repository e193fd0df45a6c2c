// The keyboard. A field keeps the keys that it needs, and the page has the rest.

const MENU_KEYS = ["ArrowUp", "ArrowDown", "PageUp", "PageDown", "Home", "End"];

// `actions` are by the key's name in lower case. Enter and Escape in a field give the focus back to `stage`.
function listenToKeys(actions, stage, engaged = () => true) {
  const release = () => stage.focus({ preventScroll: true });
  let pointed = false;
  document.addEventListener("pointerdown", () => (pointed = true));
  document.addEventListener("change", ({ target }) => pointed && target.matches("select") && release(), true);
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    pointed = false;
    if (target.matches("input:not([type=range])")) {
      if (["Enter", "Escape"].includes(key) && !event.isComposing) release();
      return;
    }
    if (target.matches("select") && key === "Escape") release();
    const kept = target.matches("select") ? MENU_KEYS.includes(key) : target.matches("input") && /^Arrow(Left|Right)/.test(key);
    const action = actions[key?.toLowerCase()];
    if (!action || kept || !engaged() || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  });
}

// The keys that move through a stack of frames.
const frameKeys = (step) => ({
  arrowup: () => step(-1),
  arrowdown: () => step(1),
  pageup: () => step(-10),
  pagedown: () => step(10),
});
