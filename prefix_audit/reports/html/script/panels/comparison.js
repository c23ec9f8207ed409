// Two prompts on one scale, the place where the cache broke, and what differs there.

import { column, data, isKnown } from "../data.js";
import { element, legend, prose, swatch, wrap } from "../dom.js";
import { capital, counted, number } from "../format.js";
import { table } from "../table.js";
import { TOKEN_LAYERS } from "./timeline.js";

const [FIRST_LINES, FIRST_DIFFERENCES] = [12, 2];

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
  const isLocated = isKnown(column.break_offset[row]);
  const offset = isLocated ? column.break_offset[row] : column.lost[row] > 0 ? column.read[row] : Number.NaN;
  const where = offset
    ? `after ${number(offset, isLocated || column.is_predicted[row] === 1)} tokens`
    : "at the start";
  const share = Math.min(1, offset / largest);
  const marker = element(
    `div.break${share > 0.5 ? ".late" : ""}`,
    { style: share > 0.5 ? { right: `${100 - 100 * share}%` } : { left: `${100 * share}%` } },
    wrap(
      "span",
      isLocated ? `The cache breaks ${where}` : offset ? `The read stops ${where}` : "Nothing is read",
    ),
  );
  const colours = new Set(prompts.flat().map(([colour]) => colour.split(".")[0]));
  const names = Object.entries({ ...data.words.buckets, unknown: "contents not in the capture" }).filter(
    ([bucket]) => colours.has(bucket),
  );
  return [
    wrap(
      `div.aligned${isKnown(offset) ? ".broken" : ""}`,
      rows.map((each, at) => track(each === row ? "This one" : "Earlier", prompts[at], largest)),
      use.length > 0 && track("Cache", use, largest),
      isKnown(offset) && wrap("div.overlay", marker),
    ),
    legend([
      ...names.map(([bucket, name]) => [swatch(bucket), capital(name)]),
      ...use.map(([colour, , name]) => [swatch(colour), name]),
    ]),
    earlier >= 0 && partSizes(row, earlier),
  ];
}

function changedLines(lines) {
  const line = (text) => {
    const side = { "-": "old", "+": "new" }[text[0]];
    return side
      ? wrap(`div.${side}`, wrap("b", side), wrap("span", text.slice(2)))
      : wrap("div.dim", wrap("b"), text.trim());
  };
  const rest = lines.slice(FIRST_LINES);
  return wrap(
    "div.lines",
    lines.slice(0, FIRST_LINES).map(line),
    rest.length > 0 && wrap("details", wrap("summary", "The other lines"), rest.map(line)),
  );
}

function difference({ title, subject, path, before, after, excerpt }, isBlamed) {
  const { fields = [], lines = [] } = data.excerpts[excerpt] ?? {};
  return wrap(
    `li${isBlamed ? ".blamed" : ""}`,
    wrap(
      "p",
      wrap("strong", subject ? capital(subject) : title),
      " at ",
      wrap("code", path),
      subject && !isBlamed && wrap("span.dim", ` · ${title}`),
    ),
    (before || after) && wrap("p.sides", "from ", wrap("span.old", before), " to ", wrap("span.new", after)),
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
  const rest = items.slice(FIRST_DIFFERENCES);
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
    wrap("ul.differences", items.slice(0, FIRST_DIFFERENCES)),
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
