// The totals, the bill, and the changes that would lower it.

import { column, data, dimensions, hitRate, isAny, isKnown, isPriced, sum, whereKnown } from "../data.js";
import { byId, fill, heading, prose, swatch, wrap } from "../dom.js";
import { capital, counted, dollarsOf, inputOf, lossOf, lostTokensOf, number, percent } from "../format.js";
import { table } from "../table.js";

const partName = (part) => capital(part.replace("_", " "));
const remarks = (...texts) => texts.filter(Boolean).join("; ");

function figure(name, title, value, remark) {
  const classes = value === "unknown" ? ".dim" : "";
  return wrap(
    `div.total-${name}`,
    wrap("dt", title),
    wrap(`dd.figure${classes}`, value),
    wrap("dd.dim", remark),
  );
}

function basisOf(rows) {
  if (!isKnown(hitRate(rows))) return "the usage has no cache counts";
  const isRecorded = rows.some((row) => column.is_predicted[row] === 0);
  const basis = !isAny(rows, column.is_predicted)
    ? "recorded"
    : isRecorded
      ? "partly predicted"
      : "predicted";
  const uncounted = sum(rows, column.is_uncounted);
  return remarks(basis, uncounted && `unknown for ${counted(uncounted, "request")}`);
}

export function drawTotals(rows) {
  const lost = sum(rows, column.lost);
  const [unpriced, unjudged] = [sum(rows, column.is_unpriced), sum(rows, column.is_unjudged)];
  const failed = whereKnown(rows, column.failure).length;
  const conversations = new Set(rows.map((row) => dimensions.conversation.codes[row])).size;
  const priced = whereKnown(rows, column.cost);
  const inputOnly = priced.length - whereKnown(priced, column.output_tokens).length;
  const costRemark = remarks(
    `${inputOf(rows)} input tokens`,
    inputOnly &&
      (inputOnly < priced.length
        ? `output unknown for ${counted(inputOnly, "request")}`
        : "output not included"),
    unpriced && `no price for ${counted(unpriced, "request")}`,
  );
  const misses = counted(sum(rows, column.is_miss), "miss", "misses");
  const lossRemark = remarks(
    isKnown(lost) && (isPriced ? `${lostTokensOf(rows)} tokens in ${misses}` : `in ${misses}`),
    unjudged && `${counted(unjudged, "request")} not judged`,
  );
  fill(
    byId("totals"),
    figure("cost", "Cost", dollarsOf(rows, column.cost), costRemark),
    figure("lost", isPriced ? "Lost to cache misses" : "Tokens lost to misses", lossOf(rows), lossRemark),
    figure("hits", "Hit rate", percent(hitRate(rows)), basisOf(rows)),
    figure(
      "requests",
      "Requests",
      number(rows.length),
      remarks(`in ${counted(conversations, "conversation")}`, failed && `${number(failed)} failed`),
    ),
  );
}

export function drawBill(rows) {
  const cost = sum(rows, column.cost);
  if (!cost) {
    const why = isKnown(cost)
      ? "These requests cost nothing."
      : "None of these requests has a price. A model's rates can be set under `[prices]` in the configuration.";
    fill(byId("bill"), heading("The bill"), wrap("p.dim", prose(why)));
    return;
  }
  const [hasOutput, hasCounts] = [isKnown(sum(rows, column.output_tokens)), isKnown(hitRate(rows))];
  const known = { output: hasOutput, fees: hasOutput, carried_context: hasCounts, rebuilds: hasCounts };
  const share = (part) => ((known[part] ?? true) ? sum(rows, column[part]) / cost : Number.NaN);
  const columns = [
    {
      title: "Part",
      cell: (part) => [swatch(part), partName(part), wrap("small.indented", data.words.bill[part])],
    },
    {
      title: "Share",
      kind: "number.dim",
      cell: (part) => isKnown(share(part)) && percent(share(part), 0),
    },
    {
      title: "Cost",
      kind: "number",
      cell: (part) => (isKnown(share(part)) ? dollarsOf(rows, column[part]) : "unknown"),
    },
  ];
  const uncounted = sum(whereKnown(rows, column.cost), column.is_uncounted);
  fill(
    byId("bill"),
    heading("The bill"),
    table("The bill", columns, Object.keys(data.words.bill)),
    uncounted > 0 &&
      wrap(
        "p.note",
        `With no cache counts, all the input of ${counted(uncounted, "request")} is priced as new context.`,
      ),
  );
}

export function drawFixes(rows) {
  const item = (fix) =>
    wrap(
      "li",
      wrap("h3", fix.title),
      wrap("strong.saving", fix.saving),
      wrap("p", prose(fix.how)),
      wrap("p.dim", `${capital(fix.effect)}.`),
    );
  const isFiltered = rows.length < data.count;
  const scope = `For all ${counted(data.count, "request")}: a replay does not follow the filters.`;
  fill(
    byId("fixes"),
    heading("What to change", data.fixes.length > 0 && wrap("span.dim", "Savings, each replayed alone")),
    isFiltered && wrap("p.note", scope),
    data.fixes.length
      ? wrap("ol.fixes", data.fixes.map(item))
      : wrap(
          "p.dim",
          prose(
            "No replayed fix is advised. `prefix-audit simulate` shows each one, or says why it cannot be replayed.",
          ),
        ),
  );
}
