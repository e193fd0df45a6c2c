// Making elements, and writing and finding words. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Text that has not changed is left alone, which spares the browser a new layout.
function write(element, text) {
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
}

const factList = (facts) => facts.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
const noteList = (notes) => notes.map((note) => html("p", { class: "note" }, note));

// Scrolls a list just far enough to show its current entry, and leaves the page where it is.
function showCurrent(list, scrolled = list.scrollTop) {
  const current = list.querySelector("[aria-current]");
  const [top, height] = current ? [current.offsetTop, current.offsetHeight] : [scrolled, 0];
  list.scrollTop = Math.min(Math.max(scrolled, top + height - list.clientHeight), top);
}

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const words = (name) => name.replaceAll("_", " ");
const percent = (score) => (score === null ? "–" : `${Math.round(100 * score)}%`);
const counted = (number) => number.toLocaleString("en");

// A search ignores case and accents. Letters such as ø have no accent to take off, so they are listed.
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ", "’": "'" };
const ACCENTS = new RegExp(`[\\u0300-\\u036f${Object.keys(PLAIN_LETTERS).join("")}]`, "g");
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(ACCENTS, (mark) => PLAIN_LETTERS[mark] ?? "");
const searchTerms = () => folded(byId("search").value).split(/\s+/).filter(Boolean);
