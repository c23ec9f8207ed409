// All that the reader has chosen lives in the address, so that reload, Back and a pasted link work.

import { column, dimensions, everyRow } from "./data.js";
import { element } from "./dom.js";

export const FILTERS = ["since", "until", ...Object.keys(dimensions)];
export const NO_FILTERS = Object.fromEntries(FILTERS.map((name) => [name, null]));
export const chosen = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

/** The address after some changes, of which null removes a choice. A new filter chooses its own request. */
function addressWith(changes) {
  const choices = new URLSearchParams(location.hash.slice(1));
  const implied = FILTERS.some((name) => name in changes) ? { request: null, zoom: null } : {};
  for (const [name, value] of Object.entries({ ...implied, ...changes })) {
    if (value === null) choices.delete(name);
    else choices.set(name, value);
  }
  return `#${choices.toString().replaceAll("%3A", ":")}`;
}

/** A small step, such as an arrow key's, replaces the last entry of the history. */
export function go(changes, { isSmallStep = false } = {}) {
  const address = addressWith(changes);
  if (address !== (location.hash || "#"))
    history[isSmallStep ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new Event("hashchange"));
}

export function link(changes, content, { after, ...attributes } = {}) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    after?.();
  };
  return element(
    "a",
    { href: addressWith(changes), onclick, "data-focus": Object.keys(changes), ...attributes },
    content,
  );
}

/** A link that filters by one value of a dimension or, where that filter is on, removes it. */
export function filterLink(name, key, content) {
  const isOn = chosen(name) === key;
  return link({ [name]: isOn ? null : key }, content, {
    "aria-current": isOn,
    "data-focus": `${name} ${key}`,
  });
}

/** Milliseconds, or NaN. A time without a zone is in UTC, as on the command line. */
export function chosenTime(name) {
  const text = chosen(name) ?? "";
  return Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text);
}

export const asAddressTime = (time) => new Date(time).toISOString().replace(/(:00)?\.000Z$/, "Z");

export function selectedRows() {
  let rows = everyRow;
  const [since, until] = [chosenTime("since"), chosenTime("until")];
  if (chosen("since")) rows = rows.filter((row) => column.time[row] >= since);
  if (chosen("until")) rows = rows.filter((row) => column.time[row] < until);
  for (const [name, { keys, codes }] of Object.entries(dimensions)) {
    if (chosen(name) === null) continue;
    const code = keys.indexOf(chosen(name));
    rows = rows.filter((row) => codes[row] === code);
  }
  return rows;
}
