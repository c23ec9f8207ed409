// Builds elements. Strings only ever become text nodes or attribute values, so captured text stays inert.

export const byId = (id) => document.getElementById(id);
const shown = (children) => children.flat(3).filter((each) => each || each === 0);

function furnish(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...shown(children));
  return node;
}

/** `tag` may end in classes, as in "p.dim". Children that are false, null or empty are left out. */
export function element(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return furnish(
    document.createElement(name),
    { class: classes.join(" ") || false, ...attributes },
    children,
  );
}

export const wrap = (tag, ...children) => element(tag, {}, ...children);

export function shape(name, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...shown(children));
  node.hidden = !node.firstChild;
}

/** The tool's own sentences, in which backticks mark code. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? wrap("code", part) : part));

export const heading = (title, ...beside) => wrap("div.heading", wrap("h2", title), ...beside);
export const swatch = (colour) => wrap(`span.swatch.${colour}`);
export const legend = (entries) =>
  wrap(
    "ul.legend",
    entries.map(([mark, name]) => wrap("li", mark, name)),
  );

export function meter(share, colour) {
  return wrap("span.meter", element(`span.${colour}`, { style: { width: `${100 * (share || 0)}%` } }));
}

/** It stays focusable when it has nothing to do, so that the keyboard does not lose its place. */
export function button(name, onclick, { isOff = false, text = name, ...attributes } = {}) {
  const state = {
    "aria-disabled": isOff,
    "aria-label": text !== name && name,
    onclick: isOff ? null : onclick,
  };
  return element("button", { type: "button", "data-focus": name, ...state, ...attributes }, text);
}

export function menu(name, options, value, choose) {
  const choices = options.map(([key, label]) => element("option", { selected: key === value }, label));
  const onchange = (event) => choose(options[event.target.selectedIndex][0]);
  return element("select", { "aria-label": name, "data-focus": name, onchange }, choices);
}

/** Redraws. The panel in use stays where it is on the screen, and its control keeps the focus. */
export function keepingFocus(draw) {
  const before = document.activeElement;
  const [name, panel] = [before?.dataset?.focus, before?.closest("section, nav")];
  const top = panel?.getBoundingClientRect().top;
  draw();
  if (!name || before.isConnected || !panel) return;
  scrollBy(0, panel.getBoundingClientRect().top - top);
  const twin = [...panel.querySelectorAll("[data-focus]")].find((each) => each.dataset.focus === name);
  if (!twin) panel.tabIndex = -1;
  (twin ?? panel).focus({ preventScroll: true });
}
