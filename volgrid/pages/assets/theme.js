// Dark or light, and what the browser remembers. Where it may store nothing, the page works without.

function recall(storage, name) {
  try {
    return JSON.parse(window[storage].getItem(`volgrid:${name}`));
  } catch {
    return null;
  }
}

function remember(storage, name, value) {
  try {
    window[storage].setItem(`volgrid:${name}`, JSON.stringify(value));
  } catch {}
}

function setTheme(light) {
  document.documentElement.classList.toggle("light", light);
  byId("theme").textContent = light ? "Dark theme" : "Light theme";
  remember("localStorage", "light", light);
}

setTheme(Boolean(recall("localStorage", "light")));
byId("theme").addEventListener("click", () => setTheme(!document.documentElement.matches(".light")));
