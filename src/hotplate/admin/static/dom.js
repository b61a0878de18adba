// Builds and updates elements. Strings only ever become text nodes or attribute values.

const SVG = new Set(["svg", "path", "line", "rect"]);
const COLOUR_CODES = /\x1b\[[0-9;]*m/g;
// These reorder the text around them, so that it reads as something else.
const DIRECTION_MARKS = /[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

export const $ = (id) => document.getElementById(id);

/** `h("td.number", {title}, "text", element, [more])`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) set(element, name, value);
  element.append(...nodes(children));
  return element;
}

/** Changes only what differs, so that focus, selections and scrolling outlast an update. */
export function render(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  patchChildren(parent, nodes(children));
  if (focused && document.activeElement.dataset.key !== focused) {
    parent.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
}

export const empty = (...words) => h("p.empty", ...words);

/** Each column is a heading, its cells' classes, and a function from a row to the content. */
export function table(columns, rows, attributesOf = () => ({})) {
  const heading = ([title, classes, , sort]) => h(`th.${classes}`, { scope: "col", "aria-sort": sort }, title);
  const cells = (row) => columns.map(([, classes, cell]) => h(`td.${classes}`, cell(row)));
  const body = rows.map((row) => h("tr", attributesOf(row), cells(row)));
  return h("div.scrolls", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", body)));
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(printable(String(child)))));
}

function printable(text) {
  const escaped = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(COLOUR_CODES, "").replace(DIRECTION_MARKS, escaped);
}

function set(element, name, value) {
  // The content security policy forbids the style attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else if (value !== undefined && value !== false) element.setAttribute(name, value);
}

function patchChildren(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => (index < present.length ? patch(present[index], node) : parent.append(node)));
  present.slice(wanted.length).forEach((node) => node.remove());
}

function patch(present, wanted) {
  if (present.nodeName !== wanted.nodeName) return present.replaceWith(wanted);
  if (present instanceof Text) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) set(present, name, value);
  }
  patchChildren(present, [...wanted.childNodes]);
}
