// One bar for each request, in order, with the pauses between them. An overview chooses the part in view.

import { chosen, go } from "../address.js";
import {
  AXIS_WIDTH,
  afterKey,
  chart,
  clamp,
  innerWidthOf,
  spacedLabels,
  stackedBars,
  valueAxis,
} from "../chart.js";
import {
  column,
  data,
  dimensions,
  everyRow,
  isAny,
  isKnown,
  isPriced,
  keyOf,
  sourceOf,
  sum,
  worstOf,
} from "../data.js";
import { button, byId, element, fill, heading, legend, shape, swatch, wrap } from "../dom.js";
import {
  clockOf,
  compact,
  costOf,
  counted,
  dayOf,
  duration,
  inputOf,
  lossOf,
  MINUTE,
  momentOf,
  number,
  verdictOf,
} from "../format.js";

export const TOKEN_LAYERS = [
  ["carried_context", column.read, "Read"],
  ["rebuilds", column.bar_lost, "Lost"],
  ["new_context", column.bar_written, "Written"],
  ["uncached", column.bar_uncached, "Uncached"],
  ["unknown", column.bar_unknown, "Cache use unknown"],
];
const MARKS = [
  ["▼", "Avoidable miss", (row) => keyOf("kind", row) === "avoidable"],
  ["◇", "Other miss", (row) => column.is_miss[row] && keyOf("kind", row) !== "avoidable"],
  ["×", "Failed", (row) => isKnown(column.failure[row])],
];
// The shortest lifetime of a cache.
const IDLE = 5 * MINUTE;
const [PAUSE_WIDTH, WIDEST_BAR, USUAL_BAR, NARROWEST_BAR, FEWEST_IN_VIEW] = [12, 44, 6, 2, 8];
// Up to this many, the bars of interleaved conversations are still easy to read.
const FEW_REQUESTS = 100;

/** Where there are more requests than room, a bar stands for several and shows the one that lost most. */
function layOut(lane, start, end, width, mostPauses) {
  const length = Math.ceil((end - start) / ((width - AXIS_WIDTH - mostPauses * PAUSE_WIDTH) / NARROWEST_BAR));
  const bars = [];
  for (let from = start; from < end; from += length) {
    const rows = lane.slice(from, Math.min(from + length, end));
    const pause = Math.max(
      ...rows.map((row, at) => column.time[row] - column.time[lane[from + at - 1]] || 0),
    );
    bars.push({ from, to: from + rows.length, row: worstOf(rows), pause: pause >= IDLE ? pause : 0 });
  }
  const paused = bars
    .filter((bar) => bar.pause)
    .sort((one, other) => other.pause - one.pause)
    .slice(0, mostPauses);
  const step = Math.min(WIDEST_BAR, (width - AXIS_WIDTH - paused.length * PAUSE_WIDTH) / bars.length);
  let x = AXIS_WIDTH;
  for (const bar of bars) {
    bar.hasGap = paused.includes(bar);
    Object.assign(bar, { x: x + (bar.hasGap ? PAUSE_WIDTH : 0), width: step });
    x = bar.x + step;
  }
  return bars;
}

function describeBar({ row, from, to, pause }) {
  return [
    verdictOf(row),
    `Request ${number(row + 1)} · ${sourceOf(row)}`,
    momentOf(column.time[row]) + (pause ? `, after a gap of ${duration(pause)}` : ""),
    `${inputOf([row])} input tokens${isPriced ? `, cost ${costOf([row])}` : ""}`,
    column.lost[row] > 0 && `Lost: ${lossOf([row])}`,
    to - from > 1 && `The costliest of the ${number(to - from)} requests in this bar`,
  ];
}

const barHeights = TOKEN_LAYERS.map(([colour, values]) => [colour, (bar) => values[bar.row]]);
const tallest = (bars) => Math.max(...bars.map((bar) => column.input[bar.row] || 0));

function timeLabels(bars) {
  const timed = bars.filter((bar) => isKnown(column.time[bar.row]));
  if (!timed.length) return bars.map((bar) => [bar.x, `#${bar.row + 1}`]);
  const [first, last] = [column.time[timed[0].row], column.time[timed.at(-1).row]];
  const hasSeconds = last - first < 10 * MINUTE;
  const text = (time, at) => (!at || dayOf(first) !== dayOf(last) ? momentOf : clockOf)(time, hasSeconds);
  return timed.map((bar, at) => [bar.x, text(column.time[bar.row], at)]);
}

function detail({ lane, position, start, end, width, selected }, showSpan) {
  const plot = { width, height: 220, top: 34, bottom: 198 };
  const bars = layOut(lane, start, end, width, Math.floor(width / 50));
  const { y, grid } = valueAxis(tallest(bars), plot, compact);
  const band = (name, x, size) =>
    shape("rect", { class: name, x, width: size, y: 18, height: plot.bottom - 18 });
  const pauses = bars.filter((bar) => bar.pause);
  const current = bars.find((bar) => bar.to > position);
  const marks = bars.map(({ x, width: size, row }) => {
    const at = { class: "mark", x: x + size / 2, y: y(column.input[row] || 0) - 4, "text-anchor": "middle" };
    return MARKS.filter(([, , applies]) => applies(row)).map(([sign]) => shape("text", at, sign));
  });
  const zoom = `${start + 1}-${end}`;
  const choose = (first, last) =>
    first === last ? go({ request: first.row + 1, zoom }) : showSpan(first.from, last.to);
  const slider = {
    role: "slider",
    tabindex: 0,
    "data-focus": "bars",
    "aria-label": "Input tokens of each request. Arrow keys choose a request.",
    "aria-valuemin": 1,
    "aria-valuemax": lane.length,
    "aria-valuenow": position + 1,
    "aria-valuetext": describeBar({ row: lane[position] }).filter(Boolean).join(". "),
    onkeydown(event) {
      const next = afterKey(event, position, lane.length);
      if (next !== undefined) go({ request: lane[next] + 1, zoom }, { isSmallStep: true });
    },
  };
  return chart(
    { ...plot, bars, describe: describeBar, choose },
    slider,
    grid,
    pauses.map((bar) =>
      bar.hasGap ? band("pause", bar.x - PAUSE_WIDTH + 2, PAUSE_WIDTH - 4) : band("pause", bar.x - 0.5, 1),
    ),
    spacedLabels(
      pauses.filter((bar) => bar.hasGap).map((bar) => [bar.x - PAUSE_WIDTH / 2, duration(bar.pause)]),
      12,
      width,
      "middle",
    ),
    band("current", current.x - 1, current.width + 2),
    shape(
      "g",
      { class: "bars" },
      stackedBars(
        bars.filter((bar) => selected[bar.row]),
        barHeights,
        y,
      ),
    ),
    shape(
      "g",
      { class: "faded" },
      stackedBars(
        bars.filter((bar) => !selected[bar.row]),
        barHeights,
        y,
      ),
    ),
    marks,
    spacedLabels(timeLabels(bars), plot.height - 5, width),
  );
}

function overview({ lane, start, end, width }, showSpan) {
  const height = 38;
  const bars = layOut(lane, 0, lane.length, width, 0);
  const most = tallest(bars) || 1;
  const y = (value) => height - 2 - ((height - 4) * value) / most;
  const xOf = (position) =>
    AXIS_WIDTH + ((bars.at(-1).x + bars[0].width - AXIS_WIDTH) * position) / lane.length;
  const choose = (first, last) => {
    const from =
      first === last ? clamp(first.from - ((end - start) >> 1), 0, lane.length - (end - start)) : first.from;
    showSpan(from, first === last ? from + end - start : last.to, first === last ? first.row : undefined);
  };
  const inView = `Requests ${number(start + 1)} to ${number(end)} of ${number(lane.length)} are in view`;
  return chart(
    { width, height, bars, describe: describeBar, choose },
    { class: "chart overview", role: "img", "aria-label": `Overview. ${inView}.` },
    shape("text", { x: AXIS_WIDTH - 6, y: 24, "text-anchor": "end" }, "All"),
    stackedBars(bars, barHeights, y),
    shape("rect", {
      class: "window",
      x: xOf(start),
      width: Math.max(2, xOf(end) - xOf(start) - 1),
      y: 1,
      height: height - 2,
    }),
  );
}

/** The span that the address asks for, moved if need be so that it holds the chosen request. */
function spanInView(count, position, width) {
  const [, first, last] = (chosen("zoom")?.match(/^(\d+)-(\d+)$/) ?? []).map(Number);
  const size = clamp(last - first + 1 || Math.floor((width - AXIS_WIDTH) / USUAL_BAR), 1, count);
  const isHeld = first - 1 <= position && position < last;
  const start = clamp(isHeld ? first - 1 : position - (size >> 1), 0, count - size);
  return [start, start + size];
}

export function drawTimeline(rows, row) {
  const panel = byId("timeline");
  const { codes } = dimensions.conversation;
  const conversation = everyRow.filter((each) => codes[each] === codes[row]);
  const selected = new Uint8Array(data.count);
  for (const each of rows) selected[each] = 1;
  const usual = data.count <= FEW_REQUESTS || conversation.length === 1 ? "selection" : "conversation";
  const showsSelection = (chosen("timeline") ?? usual) === "selection" && selected[row] === 1;
  const lane = showsSelection ? rows : conversation;
  const [position, width] = [lane.indexOf(row), innerWidthOf(panel)];
  const [start, end] = spanInView(lane.length, position, width);
  const showSpan = (
    from,
    to,
    request = from <= position && position < to ? row : worstOf(lane.slice(from, to)),
  ) => go({ zoom: `${from + 1}-${to}`, request: request + 1 });
  const zoomTo = (wanted) => () => {
    const size = Math.min(lane.length, Math.max(FEWEST_IN_VIEW, Math.round(wanted)));
    const from = clamp(position - (size >> 1), 0, lane.length - size);
    showSpan(from, from + size);
  };
  const show = (name, title, isOn) =>
    button(
      title,
      () =>
        go({ timeline: name, zoom: null, request: name === "selection" && !selected[row] ? null : row + 1 }),
      { "aria-pressed": String(isOn) },
    );
  const view = { lane, position, start, end, width, selected };
  const inView = lane.slice(start, end);
  const names = [
    ...TOKEN_LAYERS.filter(([, values]) => sum(inView, values) > 0).map(([colour, , name]) => [
      swatch(colour),
      name,
    ]),
    ...MARKS.filter(([, , applies]) => inView.some(applies)).map(([sign, name]) => [
      element("span.sign", { "aria-hidden": true }, sign),
      name,
    ]),
  ];
  const facts = [
    `Input tokens of ${end - start < lane.length ? `${number(end - start)} of ` : ""}${counted(lane.length, "request")}`,
    isAny(inView, column.is_predicted) && "cache use is predicted",
    inView.some((each) => !selected[each]) && "faded ones are outside the filters",
  ];
  fill(
    panel,
    heading(
      "Timeline",
      wrap(
        "div.controls",
        wrap(
          "div.joined",
          show("conversation", "This conversation", !showsSelection),
          show("selection", "All selected", showsSelection),
        ),
        wrap(
          "div.joined",
          button("Zoom out", zoomTo((end - start) * 2), { text: "−", isOff: end - start === lane.length }),
          button("Zoom in", zoomTo((end - start) / 2), { text: "+", isOff: end - start <= FEWEST_IN_VIEW }),
        ),
      ),
    ),
    detail(view, showSpan),
    end - start < lane.length && overview(view, showSpan),
    wrap("div.caption", wrap("span.dim", `${facts.filter(Boolean).join("; ")}.`), legend(names)),
  );
}
