// The bar that shows the selection and changes it.

import { asAddressTime, chosen, chosenTime, FILTERS, go, link, NO_FILTERS } from "../address.js";
import { data, dimensions, isKnown } from "../data.js";
import { byId, element, fill, menu, wrap } from "../dom.js";
import { counted, momentOf, number } from "../format.js";

// The others have too many values for a menu, and are chosen from their tables.
const IN_MENUS = [
  "model",
  "cause",
  "kind",
  "route",
  "team",
  "user",
  "key",
  "project",
  "agent",
  "scope",
  "field",
];
const hasMenu = (name) => IN_MENUS.includes(name) && dimensions[name]?.keys.length > 1;
const hasOption = (name) => hasMenu(name) && dimensions[name].keys.includes(chosen(name));
// A long menu is slow to build, so each is built once.
const menus = new Map();

function filterMenu(name) {
  if (!menus.has(name)) {
    const { title, keys, labels } = dimensions[name];
    const values = keys
      .map((key, at) => [key, labels[at]])
      .sort((one, other) => (one[1] < other[1] ? -1 : 1));
    const options = [[null, `${title}: all`], ...values];
    menus.set(name, { options, control: menu(title, options, null, (key) => go({ [name]: key })) });
  }
  const { options, control } = menus.get(name);
  control.selectedIndex = Math.max(
    0,
    options.findIndex(([key]) => key === chosen(name)),
  );
  control.classList.toggle("on", hasOption(name));
  return control;
}

function chip(name) {
  const dimension = dimensions[name];
  const text = dimension
    ? `${dimension.title}: ${dimension.labels[dimension.keys.indexOf(chosen(name))] ?? chosen(name)}`
    : `${name === "since" ? "From" : "Until"} ${momentOf(chosenTime(name), chosenTime(name) % 60_000 !== 0)}`;
  const content = [text, element("span", { "aria-hidden": true }, " ×")];
  return link({ [name]: null }, content, { class: "chip", "aria-label": `Remove the filter ${text}` });
}

export function timeField(name, title) {
  const time = chosenTime(name);
  const shown = isKnown(time) ? new Date(time).toISOString().slice(0, time % 60_000 ? 19 : 16) : "";
  // Not on every change: a year that is half typed is a valid one.
  const apply = ({ target: { value } }) => {
    const typed = Date.parse(`${value}Z`);
    if (value !== shown) go({ [name]: isKnown(typed) ? asAddressTime(typed) : null });
  };
  const events = {
    onblur: (event) => setTimeout(apply, 0, { target: event.target }),
    onkeydown: (event) => event.key === "Enter" && apply(event),
  };
  return wrap(
    "label",
    `${title} `,
    element("input", {
      type: "datetime-local",
      step: time % 60_000 ? 1 : 60,
      value: shown,
      "data-focus": name,
      ...events,
    }),
  );
}

export function drawFilters(rows) {
  const bar = byId("filters");
  const active = FILTERS.filter((name) => chosen(name) !== null);
  const controls = IN_MENUS.filter(hasMenu).map(filterMenu);
  // The menus stay in place, and so keep the focus.
  if (!bar.firstChild) bar.append(...controls, wrap("div"));
  fill(
    bar.lastChild,
    active.filter((name) => !hasOption(name)).map(chip),
    active.length > 0 &&
      wrap(
        "span.count",
        `${number(rows.length)} of ${counted(data.count, "request")} `,
        link(NO_FILTERS, "Clear"),
      ),
  );
}
