// Cost over time, in periods of a round length. Choosing a period filters by it.

import { asAddressTime, chosenTime, go, link } from "../address.js";
import { AXIS_WIDTH, afterKey, chart, innerWidthOf, spacedLabels, stackedBars, valueAxis } from "../chart.js";
import { column, costs, data, isKnown, isPriced, losses, sum, whereKnown } from "../data.js";
import { byId, fill, heading, legend, swatch, wrap } from "../dom.js";
import {
  COST_TITLE,
  clockOf,
  compact,
  costOf,
  counted,
  DAY,
  dayOf,
  HOUR,
  LOSS_TITLE,
  lossOf,
  MINUTE,
  momentOf,
  number,
  SECOND,
} from "../format.js";
import { pagedTable } from "../table.js";
import { timeField } from "./filters.js";
import { TOKEN_LAYERS } from "./timeline.js";

const PERIODS = [
  [SECOND, "second", [1, 5, 15, 30]],
  [MINUTE, "minute", [1, 2, 5, 10, 15, 30]],
  [HOUR, "hour", [1, 3, 6, 12]],
  [DAY, "day", [1, 7, 28, 364]],
].flatMap(([unit, name, counts]) =>
  counts.map((count) => ({ length: count * unit, name: count > 1 ? `${count} ${name}s` : name })),
);
const [NARROWEST_PERIOD, MOST_PERIODS] = [7, 64];
// Rebuilds lie lowest, where their heights can be compared.
const SPEND_LAYERS = isPriced
  ? ["rebuilds", "carried_context", "new_context", "output", "fees"].map((part) => [part, column[part]])
  : TOKEN_LAYERS;

function periodsOf(rows, width) {
  const times = rows.map((row) => column.time[row]);
  const [first, last] = [
    times.reduce((one, other) => Math.min(one, other)),
    times.reduce((one, other) => Math.max(one, other)),
  ];
  const most = Math.min(MOST_PERIODS, (width - AXIS_WIDTH) / NARROWEST_PERIOD);
  const period = PERIODS.find(({ length }) => (last - first) / length < most - 1) ?? PERIODS.at(-1);
  const origin = Math.floor(first / period.length) * period.length;
  const count = Math.floor((last - origin) / period.length) + 1;
  const step = Math.min(80, (width - AXIS_WIDTH) / count);
  const bars = Array.from({ length: count }, (_, at) => {
    const start = origin + at * period.length;
    return { x: AXIS_WIDTH + at * step, width: step, start, end: start + period.length, rows: [] };
  });
  for (const row of rows) bars[Math.floor((column.time[row] - origin) / period.length)].rows.push(row);
  return { period, bars };
}

/** It only ever narrows the times, so that a bar's link gives that bar's figures. */
const spanning = (first, last) => ({
  since: asAddressTime(Math.max(first.start, chosenTime("since") || first.start)),
  until: asAddressTime(Math.min(last.end, chosenTime("until") || last.end)),
});

function periodTitle({ start, end }) {
  if (end - start >= DAY) return end - start > DAY ? `${dayOf(start)} to ${dayOf(end - DAY)}` : dayOf(start);
  return `${momentOf(start, end - start < MINUTE)} to ${clockOf(end, end - start < MINUTE)}`;
}

function describePeriod(bar) {
  const figures = bar.rows.length
    ? [`${COST_TITLE}: ${costOf(bar.rows)}`, `${LOSS_TITLE}: ${lossOf(bar.rows)}`]
    : [];
  return [periodTitle(bar), ...figures, counted(bar.rows.length, "request")];
}

function periodLabels(bars, period) {
  const wanted = (period.length * 90) / bars[0].width;
  const { length } =
    PERIODS.find((each) => each.length >= wanted && each.length % period.length === 0) ?? period;
  const round = bars.filter((bar) => bar.start % length === 0);
  const text = ({ start }, at) => {
    if (length >= DAY || (at && start % DAY === 0)) return dayOf(start);
    return (at ? clockOf : momentOf)(start, length < MINUTE);
  };
  return (round.length ? round : bars.slice(0, 1)).map((bar, at) => [bar.x, text(bar, at)]);
}

function spendChart(bars, period, width, layers) {
  const plot = { width, height: 214, top: 8, bottom: 192 };
  const tick = (value) => (isPriced ? `$${compact(value).replace(/^\d+\.\d$/, "$&0")}` : compact(value));
  const { y, grid } = valueAxis(Math.max(...bars.map((bar) => sum(bar.rows, costs) || 0)), plot, tick);
  const choose = (first, last) => (first !== last || first.rows.length) && go(spanning(first, last));
  const slider = {
    role: "slider",
    tabindex: 0,
    "data-focus": "spend",
    "aria-label": `${COST_TITLE} over time. Arrow keys move between periods, and Enter filters by one.`,
    "aria-valuemin": 1,
    "aria-valuemax": bars.length,
  };
  const heights = layers.map(([colour, values]) => [colour, (bar) => sum(bar.rows, values)]);
  const frame = chart(
    { ...plot, bars, describe: describePeriod, choose },
    slider,
    grid,
    stackedBars(bars, heights, y),
    spacedLabels(periodLabels(bars, period), plot.height - 5, width),
  );
  let position = 0;
  const announce = () =>
    Object.assign(frame, {
      ariaValueNow: position + 1,
      ariaValueText: describePeriod(bars[position]).join(". "),
    });
  frame.onkeydown = (event) => {
    if (event.key === "Enter") choose(bars[position], bars[position]);
    const next = afterKey(event, position, bars.length);
    if (next === undefined) return;
    position = next;
    announce().point(bars[position]);
  };
  return announce();
}

function periodTable(bars) {
  const columns = [
    {
      title: "Period",
      order: "ascending",
      rank: (bar) => -bar.start,
      cell: (bar) => link(spanning(bar, bar), periodTitle(bar)),
    },
    { title: "Requests", kind: "number", cell: (bar) => number(bar.rows.length) },
    {
      title: LOSS_TITLE,
      kind: "number",
      rank: (bar) => sum(bar.rows, losses),
      cell: (bar) => lossOf(bar.rows),
    },
    {
      title: COST_TITLE,
      kind: "number",
      rank: (bar) => sum(bar.rows, costs),
      cell: (bar) => costOf(bar.rows),
    },
  ];
  return pagedTable(
    "Periods",
    columns,
    bars.filter((bar) => bar.rows.length),
    "Period",
  );
}

export function drawSpend(rows) {
  const [panel, timed] = [byId("spend"), whereKnown(rows, column.time)];
  const title = `${COST_TITLE} over time`;
  if (!isKnown(sum(timed, costs))) {
    fill(
      panel,
      heading(title),
      wrap(
        "p.dim",
        timed.length
          ? "None of these requests has a known cost."
          : "The capture does not say when these requests were sent.",
      ),
    );
    return;
  }
  const width = innerWidthOf(panel);
  const { period, bars } = periodsOf(timed, width);
  const layers = SPEND_LAYERS.filter(([, values]) => sum(timed, values) > 0);
  // The bill, beside the chart, names the colours of its parts.
  const names = isPriced ? [] : layers.map(([colour, , name]) => [swatch(colour), name]);
  const untimed = rows.length - timed.length;
  const isOpen = Boolean(panel.querySelector("details")?.open);
  const details = wrap(
    "details",
    wrap("summary", "Figures and exact times"),
    wrap("div.controls", timeField("since", "From"), timeField("until", "Until")),
    periodTable(bars),
  );
  fill(
    panel,
    heading(
      title,
      wrap(
        "span.dim",
        `Each bar is ${period.name.includes(" ") ? "" : "one "}${period.name}. Click or drag to filter.`,
      ),
      names.length > 0 && legend(names),
    ),
    spendChart(bars, period, width, layers),
    untimed > 0 &&
      wrap("p.note", `Not drawn: ${counted(untimed, "request")} without a time, of ${number(data.count)}.`),
    Object.assign(details, { open: isOpen }),
  );
}
