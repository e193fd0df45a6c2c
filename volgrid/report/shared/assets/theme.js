// Dark or light.

function setTheme(light) {
  document.documentElement.classList.toggle("light", light);
  byId("theme").textContent = light ? "Dark theme" : "Light theme";
  remember("localStorage", "light", light);
}

setTheme(Boolean(recall("localStorage", "light")));
byId("theme").addEventListener("click", () => setTheme(!document.documentElement.matches(".light")));
