// What the charts share: an axis, stacked bars, and the ways to point at one. A bar is {x, width}.

import { byId, element, fill, shape, wrap } from "./dom.js";

export const AXIS_WIDTH = 46;
const [SHORTEST_DRAG, NARROWEST_CHART] = [6, 200];
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export function innerWidthOf(card) {
  const { paddingLeft, paddingRight } = getComputedStyle(card);
  return Math.max(
    NARROWEST_CHART,
    card.clientWidth - Number.parseFloat(paddingLeft) - Number.parseFloat(paddingRight),
  );
}

/** A scale from zero to a round number, with its grid lines. */
export function valueAxis(largest, { top, bottom, width }, label) {
  const unit = 10 ** Math.floor(Math.log10((largest || 3) / 3));
  const step = unit * [1, 2, 2.5, 5, 10].find((each) => 4 * each * unit >= (largest || 3));
  const steps = Math.max(1, Math.ceil(largest / step));
  const y = (value) => bottom - ((bottom - top) * value) / (steps * step);
  const grid = Array.from({ length: steps + 1 }, (_, at) => [
    shape("line", { class: "grid", x1: AXIS_WIDTH, x2: width, y1: y(at * step), y2: y(at * step) }),
    shape("text", { x: AXIS_WIDTH - 6, y: y(at * step) + 4, "text-anchor": "end" }, label(at * step)),
  ]);
  return { y, grid };
}

/** One path for each layer, lowest first. A layer is a colour and its height in a bar. */
export function stackedBars(bars, layers, y) {
  const floors = bars.map(() => 0);
  return layers.map(([colour, heightOf]) => {
    const outlines = bars.map((bar, at) => {
      const floor = floors[at];
      floors[at] += Math.max(0, heightOf(bar) || 0);
      const gap = bar.width > 3 ? clamp(bar.width * 0.16, 1, 8) : 0;
      return floors[at] > floor
        ? `M${bar.x + gap / 2} ${y(floor)}V${y(floors[at])}h${bar.width - gap}V${y(floor)}z`
        : "";
    });
    return shape("path", { class: colour, d: outlines.join("") });
  });
}

/** Stripes for what is unknown, so that it cannot be taken for one of the colours. */
export function stripes() {
  const tile = {
    id: "stripes",
    width: 5,
    height: 5,
    patternUnits: "userSpaceOnUse",
    patternTransform: "rotate(45)",
  };
  return shape(
    "svg",
    { class: "unseen", "aria-hidden": true },
    shape("pattern", tile, shape("rect", { class: "uncached", width: 1.5, height: 5 })),
  );
}

/** Labels from left to right, without those that would touch the one before or leave the chart. */
export function spacedLabels(labels, y, width, anchor = "start") {
  let free = 0;
  return labels.map(([x, text]) => {
    const size = 7 * text.length;
    const left = anchor === "middle" ? x - size / 2 : x;
    if (left < free || left + size > width) return null;
    free = left + size + (anchor === "middle" ? 4 : 24);
    return shape("text", { x, y, "text-anchor": anchor }, text);
  });
}

export function hideTip() {
  byId("tip").hidden = true;
}

function showTip([title, ...lines], x, y) {
  const tip = byId("tip");
  fill(
    tip,
    wrap("strong", title),
    lines.filter(Boolean).map((line) => wrap("div", line)),
  );
  const left = x + 16 + tip.offsetWidth < innerWidth - 16 ? x + 16 : x - 16 - tip.offsetWidth;
  const top = clamp(y + 12, 0, innerHeight - tip.offsetHeight);
  Object.assign(tip.style, { left: `${Math.max(4, left)}px`, top: `${top}px` });
}

/** The position that a key moves to, or undefined for any other key. */
export function afterKey(event, position, count) {
  const moves = {
    ArrowLeft: -1,
    ArrowDown: -1,
    ArrowRight: 1,
    ArrowUp: 1,
    PageDown: -10,
    PageUp: 10,
    Home: -count,
    End: count,
  };
  if (!(event.key in moves) || event.altKey || event.metaKey || event.ctrlKey) return undefined;
  event.preventDefault();
  return clamp(position + moves[event.key], 0, count - 1);
}

/**
 * A drawing whose bars answer to the pointer. `describe` gives a bar's lines of text, and `choose` gets the
 * first and last bar of a drag, or one bar twice for a click. The result's `point` shows a bar's tip.
 */
export function chart({ width, height, bars, describe, choose }, attributes, ...shapes) {
  const cursor = shape("rect", { class: "cursor", height });
  const frame = element(
    "div.chart",
    attributes,
    shape("svg", { width, height, "aria-hidden": true }, shapes, cursor),
  );
  let pressed = null;
  const barAt = (clientX) =>
    bars.findLast((bar) => bar.x <= clientX - frame.getBoundingClientRect().left) ?? bars[0];
  const spanTo = (x) => {
    const from = pressed !== null && Math.abs(x - pressed) >= SHORTEST_DRAG ? pressed : x;
    return [barAt(Math.min(from, x)), barAt(Math.max(from, x))];
  };
  const mark = (first, last) => {
    cursor.setAttribute("x", first.x);
    cursor.setAttribute("width", last.x + last.width - first.x);
  };
  const leave = () => {
    pressed = null;
    cursor.setAttribute("width", 0);
    hideTip();
  };
  return Object.assign(frame, {
    onpointerdown(event) {
      if (event.button) return;
      pressed = event.clientX;
      frame.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      mark(...spanTo(event.clientX));
      showTip(describe(barAt(event.clientX)), event.clientX, event.clientY);
    },
    onpointerup(event) {
      const span = pressed === null ? null : spanTo(event.clientX);
      leave();
      if (span) choose(...span);
    },
    onpointerleave: leave,
    onpointercancel: leave,
    onblur: leave,
    point(bar) {
      const { left, top } = frame.getBoundingClientRect();
      mark(bar, bar);
      showTip(describe(bar), left + bar.x + bar.width / 2, top);
    },
  });
}
