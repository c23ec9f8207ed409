// Figures as the terminal writes them: "~" marks an estimate, and what is unknown says so.

import { column, costs, isAny, isKnown, isPriced, keyOf, labelOf, losses, sum } from "./data.js";

const grouped = (digits) => digits.replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

/** Like toFixed, but an exact tie goes to the even digit, as it does in Python. */
function fixed(value, digits) {
  const [, kept] = value.toFixed(digits + 30).match(/^(.*[02468])\.?50{29}$/) ?? [];
  return kept ?? value.toFixed(digits);
}

export const number = (value, isEstimate) =>
  isKnown(value) ? `${isEstimate ? "~" : ""}${grouped(fixed(value, 0))}` : "unknown";
export const percent = (share, digits = 1) => (isKnown(share) ? `${fixed(100 * share, digits)}%` : "unknown");
export const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function dollars(usd, isEstimate) {
  if (!isKnown(usd)) return "unknown";
  const size = Number(Math.abs(usd).toFixed(6));
  if (size > 0 && size < 0.0001) return "<$0.0001";
  const digits = grouped(fixed(size, size > 0 && size < 0.00995 ? 4 : 2));
  return `${isEstimate ? "~" : ""}${usd < 0 && size ? "-" : ""}$${digits}`;
}

// Input with no cache counts is priced as uncached, which may be far too much.
export const dollarsOf = (rows, values) =>
  dollars(sum(rows, values), isAny(rows, column.is_predicted) || isAny(rows, column.is_uncounted));
export const inputOf = (rows) => number(sum(rows, column.input), isAny(rows, column.is_estimated));
export const lostTokensOf = (rows) => number(sum(rows, column.lost), isAny(rows, column.is_predicted));
export const lossOf = (rows) => (isPriced ? dollarsOf(rows, losses) : lostTokensOf(rows));
export const [COST_TITLE, LOSS_TITLE] = isPriced ? ["Cost", "Lost"] : ["Input tokens", "Lost tokens"];

/** A "+" says that some of the requests have no price. */
export function costOf(rows) {
  if (!isPriced) return inputOf(rows);
  return dollarsOf(rows, costs) + (sum(rows, costs) && isAny(rows, column.is_unpriced) ? "+" : "");
}

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
export const dayOf = (time) => `${MONTHS[new Date(time).getUTCMonth()]} ${new Date(time).getUTCDate()}`;
export const clockOf = (time, hasSeconds) => new Date(time).toISOString().slice(11, hasSeconds ? 19 : 16);
export const momentOf = (time, hasSeconds = true) =>
  isKnown(time) ? `${dayOf(time)}, ${clockOf(time, hasSeconds)}` : "time unknown";

export function duration(span) {
  if (span < SECOND) return "under a second";
  if (span >= 2 * DAY) return `${Math.round(span / DAY)} days`;
  if (span >= 2 * HOUR) return `${Math.round(span / HOUR)} h`;
  return span >= 2 * MINUTE ? `${Math.round(span / MINUTE)} min` : `${Math.round(span / SECOND)} s`;
}

export function verdictOf(row) {
  if (isKnown(column.failure[row])) return `Failed: ${column.failure[row] || "no status"}`;
  if (column.is_unjudged[row]) return "Too little is known to judge it";
  if (!keyOf("cause", row)) return "Cache hit";
  return (column.is_likely[row] ? "Likely: " : "") + labelOf("cause", row);
}
