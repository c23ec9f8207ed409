// What only whole requests show: the buckets, the stability score and the findings.

import { go, link } from "../address.js";
import { AXIS_WIDTH, chart, innerWidthOf, valueAxis } from "../chart.js";
import { column, data, groupRows, sum, whereKnown } from "../data.js";
import { byId, fill, heading, meter, prose, shape, swatch, wrap } from "../dom.js";
import { capital, counted, momentOf, number, percent } from "../format.js";
import { table } from "../table.js";
import { showRequest } from "./request.js";

const SEVERITIES = ["error", "warning", "info"];
const coverage = (whole, rows) =>
  whole.length < rows.length &&
  wrap(
    "p.note",
    `From the ${number(whole.length)} of ${counted(rows.length, "request")} that the capture holds whole.`,
  );

export function drawBuckets(rows) {
  const whole = whereKnown(rows, column.score);
  if (!whole.length) {
    const why =
      "The capture does not hold these requests whole, so they have no token split, stability score or findings.";
    fill(byId("buckets"), heading("Where the tokens go"), wrap("p.dim", why));
    return;
  }
  const means = Object.keys(data.words.buckets).map((bucket) => [
    bucket,
    sum(whole, column[bucket]) / whole.length,
  ]);
  const total = means.reduce((all, [, mean]) => all + mean, 0);
  const columns = [
    { title: "Bucket", cell: ([bucket]) => [swatch(bucket), capital(data.words.buckets[bucket])] },
    {
      title: "Share",
      kind: "share",
      cell: ([bucket, mean]) => [meter(mean / total, bucket), wrap("span", percent(mean / total, 0))],
    },
    { title: "Tokens", kind: "number", cell: ([, mean]) => number(mean, true) },
  ];
  fill(
    byId("buckets"),
    heading("Where the tokens go", wrap("span.dim", "Mean of a request")),
    table(
      "Buckets",
      columns,
      means.filter(([, mean]) => mean > 0),
    ),
    coverage(whole, rows),
  );
}

/** Each step shows the lowest score among its requests, so that thinning hides no dip. */
function scoreTrend(rows, width) {
  const plot = { width, height: 96, top: 8, bottom: 88 };
  const length = Math.ceil(rows.length / ((width - AXIS_WIDTH) / 2));
  const count = Math.ceil(rows.length / length);
  const lowest = (some) =>
    some.reduce((one, other) => (column.score[other] < column.score[one] ? other : one));
  const step = (width - AXIS_WIDTH) / count;
  const bars = Array.from({ length: count }, (_, at) => ({
    x: AXIS_WIDTH + at * step,
    width: step,
    row: lowest(rows.slice(at * length, (at + 1) * length)),
  }));
  const { y, grid } = valueAxis(100, plot, String);
  const describe = ({ row }) => [
    `Score ${column.score[row].toFixed(1)}`,
    `Request ${number(row + 1)}`,
    momentOf(column.time[row]),
  ];
  const choose = ({ row }) => {
    go({ request: row + 1 });
    showRequest();
  };
  const line = bars
    .map((bar, at) => `${at ? "L" : "M"}${bar.x} ${y(column.score[bar.row])}h${step}`)
    .join("");
  const worst = lowest(rows);
  return [
    chart(
      { ...plot, bars, describe, choose },
      { role: "img", "aria-label": "The score of each request, in order" },
      grid,
      shape("path", { class: "trend", d: line }),
    ),
    wrap(
      "p.dim",
      `The lowest is ${column.score[worst].toFixed(1)}, at `,
      link({ request: worst + 1 }, `request ${number(worst + 1)}`, { after: showRequest }),
      ".",
    ),
  ];
}

export function drawScore(rows) {
  const [panel, whole] = [byId("score"), whereKnown(rows, column.score)];
  panel.hidden = !whole.length;
  if (!whole.length) return;
  const mean = (values) => Number((sum(whole, values) / whole.length).toFixed(1));
  const lost = Object.entries(data.words.terms)
    .filter(([term]) => mean(column[term]))
    .map(([term, name]) => `${mean(column[term])} to ${name}`);
  fill(
    panel,
    heading("Prefix stability", wrap("strong", `${mean(column.score).toFixed(1)} of 100`)),
    lost.length > 0 && [
      wrap("p", `Points lost: ${lost.join(", ")}.`),
      whole.length > 1 && scoreTrend(whole, innerWidthOf(panel)),
    ],
    !lost.length && wrap("p.dim", "No points were lost."),
    coverage(whole, rows),
  );
}

export function drawFindings(rows) {
  const found = new Map();
  for (const [list, group] of groupRows(whereKnown(rows, column.findings), (row) => column.findings[row])) {
    for (const [code, severity, path] of data.findings[list]) {
      const key = `${code} ${severity}`;
      if (!found.has(key))
        found.set(key, { ...data.words.findings[code], severity, path, row: group[0], count: 0 });
      found.get(key).count += group.length;
    }
  }
  const ranked = [...found.values()].sort(
    (one, other) =>
      SEVERITIES.indexOf(one.severity) - SEVERITIES.indexOf(other.severity) || other.count - one.count,
  );
  const item = ({ title, remedy, severity, path, row, count }) =>
    wrap(
      "li",
      wrap("h3", title, " ", wrap(`span.tag.${severity}`, severity)),
      wrap(
        "p.dim",
        `${counted(count, "request")}, first `,
        link({ request: row + 1 }, `request ${number(row + 1)}`, { after: showRequest }),
        " at ",
        wrap("code", path),
      ),
      wrap("p", prose(remedy)),
    );
  fill(byId("findings"), ranked.length > 0 && [heading("Findings"), wrap("ul.findings", ranked.map(item))]);
}
