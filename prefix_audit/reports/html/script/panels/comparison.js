// Two prompts on one scale, the place where the cache broke, and what differs there.

import { column, data, isKnown } from "../data.js";
import { element, legend, prose, swatch, wrap } from "../dom.js";
import { capital, counted, number } from "../format.js";
import { table } from "../table.js";
import { TOKEN_LAYERS } from "./timeline.js";

const FIRST_LINES = 12;

/** A whole request's parts in the cache's order, as pairs of a part and its tokens. */
export function partsOf(row) {
  const [fixed] = data.prefixes[column.prefix[row]] ?? [];
  if (!fixed) return [];
  const [overhead, history, live] = [column.overhead, column.history, column.live_window].map(
    (values, part) => [part, values[row]],
  );
  return [overhead, ...fixed, history, live]
    .filter(([, tokens]) => tokens > 0)
    .map(([part, tokens]) => [data.parts[part], tokens]);
}

function track(title, pieces, largest) {
  const block = ([colour, tokens, name]) =>
    element(`span.${colour}`, {
      title: `${capital(name)}: ~${number(tokens)} tokens`,
      style: { width: `${(100 * tokens) / largest}%` },
    });
  const text = pieces.map(([, tokens, name]) => `${name} ${number(tokens)}`).join(", ");
  return [
    wrap("span.dim", title),
    element("div.track", { role: "img", "aria-label": `${title}: ${text}` }, pieces.map(block)),
  ];
}

function promptPieces(row, blamed) {
  const pieces = partsOf(row).map(([part, tokens]) => [
    part.bucket + (part.id === blamed ? ".blamed" : ""),
    tokens,
    part.title,
  ]);
  return pieces.length ? pieces : [["unknown", column.input[row] || 0, "contents not in the capture"]];
}

function partSizes(row, earlier) {
  const [before, after] = [earlier, row].map((each) => new Map(partsOf(each)));
  if (!before.size || !after.size) return null;
  const size = (sizes) => (part) => (sizes.has(part) ? number(sizes.get(part), true) : "absent");
  const columns = [
    { title: "Part", cell: (part) => [swatch(part.bucket), capital(part.title)] },
    { title: "Earlier", kind: "number", cell: size(before) },
    { title: "This one", kind: "number", cell: size(after) },
  ];
  return wrap(
    "details",
    wrap("summary", "Tokens, part by part"),
    table("Parts", columns, [...new Set([...after.keys(), ...before.keys()])]),
  );
}

/** A line at the change that broke the cache or, where the requests show none, at the end of the read. */
function breakMarker(row, largest) {
  const isLocated = isKnown(column.break_offset[row]);
  if (!isLocated && !(column.lost[row] > 0)) return null;
  const offset = isLocated ? column.break_offset[row] : column.read[row];
  const where = offset
    ? `after ${number(offset, isLocated || column.is_predicted[row] === 1)} tokens`
    : "at the start";
  const text = isLocated
    ? `The cache breaks ${where}`
    : offset
      ? `The read stops ${where}`
      : "Nothing is read";
  const left = 100 * Math.min(1, offset / largest);
  const style =
    left > 50 ? { marginRight: `${100 - left}%`, textAlign: "right" } : { marginLeft: `${left}%` };
  return [
    element("p.break", { style }, text),
    wrap("div.overlay", element("div", { style: { marginLeft: `${left}%` } })),
  ];
}

export function alignedPrefixes(row, earlier, explanation) {
  const rows = earlier >= 0 ? [earlier, row] : [row];
  const blamed = explanation?.is_first_blamed && explanation.differences[0].segment;
  const prompts = rows.map((each) => promptPieces(each, blamed));
  const largest = Math.max(
    ...prompts.map((pieces) => pieces.reduce((total, [, tokens]) => total + tokens, 0)),
  );
  if (!largest) return wrap("p.dim", "The capture shows neither its contents nor its size.");
  const use = TOKEN_LAYERS.map(([colour, values, name]) => [colour, values[row], name]).filter(
    ([, tokens]) => tokens > 0,
  );
  const colours = new Set(prompts.flat().map(([colour]) => colour.split(".")[0]));
  const names = Object.entries({ ...data.words.buckets, unknown: "contents not in the capture" }).filter(
    ([bucket]) => colours.has(bucket),
  );
  return [
    wrap(
      "div.aligned",
      breakMarker(row, largest),
      rows.map((each, at) => track(each === row ? "This one" : "Earlier", prompts[at], largest)),
      use.length > 0 && track("Cache", use, largest),
    ),
    wrap(
      "div.caption",
      legend(names.map(([bucket, name]) => [swatch(bucket), capital(name)])),
      legend(use.map(([colour, , name]) => [swatch(colour), name])),
    ),
    earlier >= 0 && partSizes(row, earlier),
  ];
}

/** A line, with the stretch marked in which it differs from its counterpart on the other side. */
function marked(text, other) {
  if (other === undefined) return text;
  const shorter = Math.min(text.length, other.length);
  let [start, end] = [0, 0];
  while (start < shorter && text[start] === other[start]) start++;
  while (start + end < shorter && text.at(-1 - end) === other.at(-1 - end)) end++;
  if (2 * (start + end) < shorter) return text;
  return [
    text.slice(0, start),
    wrap("mark", text.slice(start, text.length - end)),
    text.slice(text.length - end),
  ];
}

/** Each line starts with "- " or "+ ", and in each edit the old lines come before the new. */
function changedLines(lines) {
  const signs = lines.map((line) => line[0]).join("");
  const counterparts = new Map();
  for (const { index, 1: old, 2: added } of signs.matchAll(/(-+)(\++)/g)) {
    for (let at = index; at < index + Math.min(old.length, added.length); at++) {
      counterparts.set(at, lines[at + old.length]).set(at + old.length, lines[at]);
    }
  }
  const shown = lines.map((line, at) => {
    const side = { "-": "old", "+": "new" }[line[0]];
    if (!side) return wrap("div.dim", wrap("b"), line.trim());
    return wrap(
      `div.${side}`,
      wrap("b", side),
      wrap("span", marked(line.slice(2), counterparts.get(at)?.slice(2))),
    );
  });
  const rest = shown.slice(FIRST_LINES);
  return wrap(
    "div.lines",
    shown.slice(0, FIRST_LINES),
    rest.length > 0 && wrap("details", wrap("summary", counted(rest.length, "more line")), rest),
  );
}

function difference({ title, subject, path, before, after, excerpt }, isBlamed) {
  const { fields = [], lines = [] } = data.excerpts[excerpt] ?? {};
  return wrap(
    `li${isBlamed ? ".blamed" : ""}`,
    wrap(
      "p",
      wrap("strong", subject ? capital(subject) : title),
      !title.includes(path) && [" at ", wrap("code", path)],
      subject && !isBlamed && wrap("span.dim", ` · ${title}`),
    ),
    before && before === after && wrap("p.dim", `${before} in both`),
    before !== after && wrap("p.sides", "from ", wrap("span.old", before), " to ", wrap("span.new", after)),
    fields.length > 0 &&
      wrap(
        "ul.fields",
        fields.map((field) => wrap("li", wrap("code", field))),
      ),
    lines.length > 0 && changedLines(lines),
  );
}

export function differences(row, explanation) {
  const { differences: listed, unlisted, is_first_blamed: isFirstBlamed } = explanation;
  if (!listed.length) return null;
  const items = listed.map((each, at) => difference(each, isFirstBlamed && !at));
  const rest = items.slice(1);
  const lacksLines = listed[0].subject && !data.excerpts[listed[0].excerpt]?.lines;
  const help =
    data.reveal === "text"
      ? "This report holds no changed lines for it."
      : "`--reveal text` adds the changed lines.";
  return [
    wrap(
      "h3",
      isFirstBlamed
        ? `What ${column.is_likely[row] ? "probably " : ""}changed`
        : "What differs, though it is not the cause",
    ),
    wrap("ul.differences", items[0]),
    rest.length > 0 &&
      wrap(
        "details",
        wrap("summary", counted(rest.length + unlisted, "more difference")),
        wrap("ul.differences", rest),
        unlisted > 0 && wrap("p.dim", prose(`\`prefix-audit diff\` lists the other ${number(unlisted)}.`)),
      ),
    lacksLines && wrap("p.dim", prose(help)),
  ];
}
