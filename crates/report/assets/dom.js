// The scripts of this folder are joined into one module. Text enters the page only as text nodes and attribute values.

const report = JSON.parse(document.getElementById("data").textContent);

/** What a node can be coloured by. Each also has a sign and a pattern, so that nothing rests on colour. */
const CLASSES = {
  dla: { label: "DLA", sign: "■" },
  gpu: { label: "GPU", sign: "▲" },
  cpu: { label: "CPU", sign: "●" },
  right: { label: "right", sign: "✓" },
  wrong: { label: "wrong", sign: "✕" },
  unseen: { label: "not judged", sign: "?" },
  folded: { label: "folded", sign: "○" },
  other: { label: "between layers", sign: "↔" },
};

const BASES = {
  measured: "Measured when the report was made",
  estimated: "From a model of the hardware; never measured",
  simulated: "From tenon's simulator, not from hardware",
};

/** Spells out the characters that hide or reorder text. */
function printable(text) {
  const spell = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return String(text).replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Replaces an element's children. They may be nested in lists, and those that are absent are left out. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity).filter(isPresent)) {
    element.append(child instanceof Node ? child : printable(child));
  }
  return element;
}

function furnish(element, properties, children) {
  for (const [name, value] of Object.entries(properties).filter(([, value]) => isPresent(value))) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, printable(value));
  }
  return fill(element, children);
}

function html(tag, properties = {}, ...children) {
  return furnish(document.createElement(tag), properties, children);
}

function svg(tag, properties = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

/** A message, with what stands between backticks as code. */
function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

function count(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

/** JSON has `null` for NaN and infinity. */
function numeral(value, digits = 3) {
  if (value === null) return "not finite";
  const isPlain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return isPlain ? String(Number(value.toPrecision(digits))) : value.toExponential(1);
}

function largest(numbers) {
  return numbers.reduce((most, number) => Math.max(most, number), -Infinity);
}

/** `Map.groupBy` is newer than the browsers of older JetPacks. */
function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) groups.get(key(item))?.push(item) ?? groups.set(key(item), [item]);
  return groups;
}

function basisTag(basis) {
  return basis && html("span", { class: `basis ${basis}`, title: BASES[basis] }, basis);
}

function classTag(name) {
  const kind = CLASSES[name];
  return kind && html("span", { class: `tag ${name}` }, html("span", { "aria-hidden": "true" }, kind.sign), kind.label);
}

function section(title, extras, ...content) {
  return html(
    "section",
    { "aria-label": title },
    html("div", { class: "heading" }, html("h2", {}, title), extras),
    content,
  );
}

/** A row of buttons of which one is pressed. `press` shows a choice that was made elsewhere. */
function switcher(label, choices, choose) {
  const press = (chosen) => buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
  const onclick = (index) => () => {
    press(index);
    choose(index);
  };
  const buttons = choices.map((choice, index) => html("button", { onclick: onclick(index) }, choice));
  press(0);
  return { element: html("div", { class: "switcher", role: "group", "aria-label": label }, buttons), press };
}

/** The first few items, and a button that shows the rest. */
function few(items, most, draw) {
  if (items.length <= most + 1) return items.map(draw);
  const onclick = () => more.replaceWith(...items.slice(most).map(draw));
  const more = html("button", { class: "more", onclick }, `${items.length - most} more`);
  return [items.slice(0, most).map(draw), more];
}

/** Asks the explorer to show a node. */
function reveal(view, node) {
  document.dispatchEvent(new CustomEvent("reveal", { detail: { view, node } }));
}

function nodeLinks(view, nodes, most = 4) {
  const link = (node) =>
    html("button", { class: "link", onclick: () => reveal(view, node) }, report.views[view].nodes[node].name);
  return html("span", { class: "links" }, few(nodes, most, link));
}
