// What one request holds, down to its tools. A bucket keeps its colour, and a label is shown whole or not at all.

import { column, data } from "../data.js";
import { element, wrap } from "../dom.js";
import { capital, number } from "../format.js";
import { pagedTable } from "../table.js";
import { partsOf } from "./comparison.js";

const [MAP_HEIGHT, LETTER_WIDTH, LINE_HEIGHT] = [190, 8, 16];
const totalOf = (items) => items.reduce((total, item) => total + item.tokens, 0);

/** Cuts a box in two along its longer side, as evenly as the items allow, until each has its own. */
function tiled(items, [x, y, width, height]) {
  if (items.length <= 1)
    return items.flatMap((item) =>
      item.inside ? tiled(item.inside, [x, y, width, height]) : { ...item, x, y, width, height },
    );
  const total = totalOf(items);
  let [cut, first] = [1, items[0].tokens];
  while (cut < items.length - 1 && first + items[cut].tokens / 2 < total / 2) first += items[cut++].tokens;
  const [across, down] = width > height ? [(width * first) / total, 0] : [0, (height * first) / total];
  return [
    ...tiled(items.slice(0, cut), [x, y, across || width, down || height]),
    ...tiled(items.slice(cut), [x + across, y + down, width - across, height - down]),
  ];
}

function contentsOf(row) {
  const [, list, scale] = data.prefixes[column.prefix[row]];
  const largestFirst = (items) =>
    items.filter((item) => item.tokens > 0).sort((one, other) => other.tokens - one.tokens);
  const items = partsOf(row).flatMap(([part, tokens]) => {
    const tools = data.tools[list]
      .filter(([owner]) => data.parts[owner] === part)
      .map(([, name, size]) => ({ bucket: part.bucket, name, tokens: Math.floor(size * scale) }));
    const name = capital(part.title) + (tools.length ? ", the rest" : "");
    return [...tools, { bucket: part.bucket, name, tokens: tokens - totalOf(tools) }];
  });
  const buckets = Object.keys(data.words.buckets).map((bucket) =>
    largestFirst(items.filter((item) => item.bucket === bucket)),
  );
  return largestFirst(buckets.map((inside) => ({ inside, tokens: totalOf(inside) })));
}

function tile({ bucket, name, tokens, x, y, width, height }) {
  const size = number(tokens, true);
  // Wrapping leaves the ends of lines empty, so a name that needs it gets a line to spare.
  const letters = Math.floor((width - 10) / LETTER_WIDTH);
  const lines = name.length <= letters ? 1 : Math.ceil(name.length / letters) + 1;
  const fits = (count) => letters >= Math.min(name.length, 8) && height > 6 + LINE_HEIGHT * count;
  const style = { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` };
  return element(
    `div.${bucket}`,
    { style, title: `${name}: ${size} tokens` },
    fits(lines) && [wrap("p", name), size.length <= letters && fits(lines + 1) && wrap("p", size)],
  );
}

export function treemap(row, width) {
  if (!partsOf(row).length) return null;
  const tiles = tiled(contentsOf(row), [0, 0, width, MAP_HEIGHT]);
  const columns = [
    {
      title: "Content",
      cell: (item) => [item.name, wrap("span.dim", ` · ${data.words.buckets[item.bucket]}`)],
    },
    {
      title: "Tokens",
      kind: "number",
      rank: (item) => item.tokens,
      cell: (item) => number(item.tokens, true),
    },
  ];
  const attributes = {
    role: "img",
    "aria-label": "Its contents by size, which the table below lists",
    style: { height: `${MAP_HEIGHT}px` },
  };
  return [
    wrap("h3", "What it holds"),
    element("div.treemap", attributes, tiles.map(tile)),
    wrap(
      "details",
      wrap("summary", "As a table"),
      pagedTable("Contents of the request", columns, tiles, "Tokens"),
    ),
  ];
}
