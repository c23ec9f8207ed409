// Tables. A column has a title and a `cell`; one with a `rank` can be sorted by, largest first.

import { button, element, fill, keepingFocus, wrap } from "./dom.js";
import { number } from "./format.js";

const classOf = (each) => (each.kind ? `.${each.kind}` : "");

export function table(name, columns, items, header = (each) => wrap(`th${classOf(each)}`, each.title)) {
  const line = (item) =>
    wrap(
      "tr",
      columns.map((each) => wrap(`td${classOf(each)}`, each.cell(item))),
    );
  return element(
    "table",
    { "aria-label": name },
    wrap("thead", wrap("tr", columns.map(header))),
    wrap("tbody", items.map(line)),
  );
}

function sortedBy(items, rank) {
  const ranks = Float64Array.from(items, (item) =>
    Number.isNaN(rank(item)) ? -Number.MAX_VALUE : rank(item),
  );
  const order = Uint32Array.from(ranks.keys()).sort((one, other) => ranks[other] - ranks[one] || one - other);
  return Array.from(order, (at) => items[at]);
}

// By the table's name, the column that the reader sorted it by. It outlasts a change of selection.
const sortings = new Map();

/** A table of any length, a page at a time. The result's `redraw` keeps the page. */
export function pagedTable(name, columns, items, firstSorting, length = 8) {
  const frame = wrap("div");
  let [sorted, start, sorting] = [items, 0, null];
  const sort = () => {
    sorting = columns.find((each) => each.title === (sortings.get(name) ?? firstSorting));
    [sorted, start] = [sorting ? sortedBy(items, sorting.rank) : items, 0];
  };
  const action = (change) => () => {
    change();
    keepingFocus(frame.redraw);
  };
  const header = (each) => {
    const resort = action(() => sortings.set(name, each.title) && sort());
    const content = each.rank ? button(each.title, resort) : each.title;
    return element(
      `th${classOf(each)}`,
      { "aria-sort": each === sorting && (each.order ?? "descending") },
      content,
    );
  };
  const turn = (title, text, to) =>
    button(
      title,
      action(() => {
        start = to;
      }),
      { text, isOff: to < 0 || to >= items.length || to === start },
    );
  frame.redraw = () => {
    const page = sorted.slice(start, start + length);
    const pager = wrap(
      "div.pager",
      wrap("span.dim", `${number(start + 1)} to ${number(start + page.length)} of ${number(items.length)}`),
      turn("First page", "«", 0),
      turn("Previous page", "‹", start - length),
      turn("Next page", "›", start + length),
      turn("Last page", "»", items.length - 1 - ((items.length - 1) % length)),
    );
    fill(frame, table(name, columns, page, header), items.length > length && pager);
  };
  sort();
  frame.redraw();
  return frame;
}
