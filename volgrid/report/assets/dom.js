// Making elements. Text only ever enters the page as text nodes.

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

const words = (name) => name.replaceAll("_", " ");
const percent = (score) => (score === null ? "–" : `${Math.round(100 * score)}%`);
const counted = (number) => number.toLocaleString("en");
