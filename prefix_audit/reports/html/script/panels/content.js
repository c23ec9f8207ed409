// What filled the context, and what carrying it cost.

import { data, isPriced } from "../data.js";
import { byId, fill, heading, keepingFocus, menu, wrap } from "../dom.js";
import { capital, counted, dollars, number } from "../format.js";
import { pagedTable } from "../table.js";

const VIEWS = {
  Everything: data.carried,
  "Tools, servers, skills, files": data.carried.filter((each) => each.is_setup),
  "Never used": data.carried.filter((each) => each.unused),
  "Costliest single items": data.costliest,
};
const orUnknown = (value) => value ?? Number.NaN;

const CONTENT_COLUMNS = [
  {
    title: "What",
    cell: (each) => [
      capital(each.title),
      each.unused && [" ", wrap("span.tag.warning", "never used")],
      wrap("small", each.place ?? (each.threads && `in ${counted(each.threads, "conversation")}`)),
    ],
  },
  {
    title: "Size",
    kind: "number",
    rank: (each) => orUnknown(each.size),
    cell: (each) => number(orUnknown(each.size), true),
  },
  {
    title: "Carried",
    kind: isPriced ? "number.optional" : "number",
    rank: (each) => each.carried_tokens,
    cell: (each) => number(each.carried_tokens, true),
  },
  isPriced && {
    title: "Cost",
    kind: "number",
    rank: (each) => orUnknown(each.cost_usd),
    cell: (each) =>
      dollars(orUnknown(each.cost_usd), true) + (each.cost_usd && each.unpriced_tokens ? "+" : ""),
  },
].filter(Boolean);

let contentView = "Everything";

export function drawContent(rows) {
  const options = Object.keys(VIEWS)
    .filter((name) => VIEWS[name].length)
    .map((name) => [name, name]);
  const show = (name) => {
    contentView = name;
    keepingFocus(() => drawContent(rows));
  };
  const scope = `For all ${counted(data.count, "request")}: these costs do not follow the filters.`;
  fill(
    byId("content"),
    options.length > 0 && [
      heading("What filled the context", menu("Content to list", options, contentView, show)),
      rows.length < data.count && wrap("p.note", scope),
      pagedTable("Content", CONTENT_COLUMNS, VIEWS[contentView], CONTENT_COLUMNS.at(-1).title),
      wrap(
        "p.caption.dim",
        "Size is its tokens in one conversation. It is carried, and paid for, by every request after it enters.",
      ),
    ],
  );
}
