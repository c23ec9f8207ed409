"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const FIELDS = "thread file line model time failure total read write recorded reason kind score prefix details".split(" ");
// Only this many bars, points and menu entries are drawn at once, so that any capture stays quick.
const PAGE = 150, TREND_POINTS = 1000, LISTED_THREADS = 500;

const requests = data.requests.map((row) => Object.fromEntries(FIELDS.map((name, at) => [name, row[at]])));
const threads = data.threads.map((name, index) => ({ name, index, requests: [], lost: 0 }));
for (const request of requests) {
  threads[request.thread].requests.push(request);
  threads[request.thread].lost += request.details?.lost ?? 0;
}
const state = { requests, start: 0, selected: requests[0] };

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const number = (value) => (value === null ? "unknown" : value.toLocaleString("en"));
// Plotly reads some HTML in its labels.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const isMiss = (request) => request.reason && request.reason !== "cold_start";

function plot(id, traces, layout) {
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true };
  const style = {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("ink"), family: "system-ui, sans-serif" },
    margin: { l: 0, r: 0, t: 8, b: 0 },
    legend: { orientation: "h", y: 1.14, traceorder: "normal" },
  };
  const axes = { xaxis: { ...axis, showgrid: false, ...layout.xaxis }, yaxis: { ...axis, ...layout.yaxis } };
  return Plotly.react(id, traces, { ...style, ...layout, ...axes }, { displayModeBar: false, responsive: true });
}

function drawTimeline() {
  const shown = state.requests.slice(state.start, state.start + PAGE);
  const x = shown.map((_, at) => state.start + at + 1);
  const bar = (name, shape, value) => ({
    type: "bar", name, x, y: shown.map(value), customdata: x,
    marker: { color: colour(name), pattern: { shape, fillmode: "overlay", fgcolor: colour("page"), size: 6 } },
    hovertemplate: `%{y:,} ${name}<extra></extra>`,
  });
  const marks = (name, symbol, isWanted) => {
    const at = x.filter((position) => isWanted(state.requests[position - 1]));
    const of = (position) => state.requests[position - 1];
    return {
      type: "scatter", mode: "markers", name, x: at, customdata: at, cliponaxis: false,
      y: at.map((position) => (of(position).total ?? 0) * 1.06),
      text: at.map((position) => of(position).reason ?? `failed: ${of(position).failure}`),
      marker: { symbol, size: 10, color: colour(symbol === "diamond-open" ? "ink" : "bad") },
      hovertemplate: "%{text}<extra></extra>",
    };
  };
  const position = state.requests.indexOf(state.selected) + 1;
  const frame = { type: "rect", x0: position - 0.5, x1: position + 0.5, yref: "paper", y0: 0, y1: 1, layer: "below", fillcolor: colour("line"), line: { width: 0 } };
  byId("earlier").disabled = state.start === 0;
  byId("later").disabled = state.start + PAGE >= state.requests.length;
  byId("next-miss").disabled = !state.requests.some(isMiss);
  return plot("timeline", [
    bar("read", "", (each) => each.read),
    bar("written", "/", (each) => each.write),
    bar("uncached", ".", (each) => (each.failure ? null : each.total - each.read - each.write)),
    marks("avoidable miss", "triangle-down", (each) => isMiss(each) && each.kind === "avoidable"),
    marks("other miss", "diamond-open", (each) => isMiss(each) && each.kind !== "avoidable"),
    marks("failed", "x", (each) => each.failure),
  ], {
    barmode: "stack",
    shapes: x.includes(position) ? [frame] : [],
    xaxis: { title: { text: "request (click one)" }, dtick: Math.ceil(shown.length / 15) },
    yaxis: { title: { text: "input tokens" } },
  });
}

function drawTreemap() {
  const nodes = new Map();
  for (const [bucket, segment, tool, tokens] of data.prefixes[state.selected.prefix] ?? []) {
    let parent = "";
    for (const label of [bucket, segment === bucket ? "" : segment, tool].filter(Boolean)) {
      const id = `${parent}/${label}`;
      if (!nodes.has(id)) nodes.set(id, { label: plain(label), parent, tokens: 0 });
      nodes.get(id).tokens += tokens;
      parent = id;
    }
  }
  const column = (name) => [...nodes.values()].map((node) => node[name]);
  const empty = { text: "Not available for this request.", showarrow: false, xref: "paper", yref: "paper" };
  return plot("treemap", [{
    type: "treemap", branchvalues: "total", ids: [...nodes.keys()],
    labels: column("label"), parents: column("parent"), values: column("tokens"),
    texttemplate: "%{label}<br>%{value:,}", hovertemplate: "%{label}: ~%{value:,} tokens<extra></extra>",
    marker: { line: { color: colour("page") } },
  }], {
    treemapcolorway: ["#2f6fb0", "#8a5a14", "#2b7a66", "#70539b", "#5b6570", "#9b4a5b"],
    annotations: nodes.size ? [] : [empty], xaxis: { visible: false }, yaxis: { visible: false },
  });
}

function drawTrend() {
  const step = Math.ceil(state.requests.length / TREND_POINTS), x = [], y = [];
  for (let at = 0; at < state.requests.length; at += step) {
    // The lowest of each run, so that thinning hides no dip.
    const scores = state.requests.slice(at, at + step).map((each) => each.score).filter((score) => score !== null);
    x.push(at + 1);
    y.push(scores.length ? Math.min(...scores) : null);
  }
  const line = { type: "scatter", mode: x.length > 60 ? "lines" : "lines+markers", x, y, line: { color: colour("read") }, hovertemplate: "%{y}<extra></extra>" };
  return plot("trend", [line], { xaxis: { dtick: Math.ceil(state.requests.length / 15) } });
}

function describeRequest() {
  const request = state.selected, details = request.details, about = request.recorded ? "" : "~";
  const [title, remedy] = data.causes[request.reason] ?? [];
  const verdict = request.failure ? `Failed: ${request.failure}` : title ?? (request.kind ? "Hit" : "Not judged");
  const cost = details?.usd ? `, ${about}$${details.usd.toFixed(4)}` : "";
  const change = request.reason === "cold_start" ? "Differs from an earlier conversation" : "Change";
  const lines = [
    [`${data.files[request.file]}:${request.line}`, data.models[request.model], request.time].filter(Boolean).join(" · "),
    `Input ${number(request.total)}, read ${number(request.read)}, written ${number(request.write)} (${request.recorded ? "recorded" : "predicted"})`,
    details?.lost && `Lost ${about}${number(details.lost)} tokens${cost}`,
    ...(details?.changes ?? []).map(([code, path]) => `${change}: ${code} at ${path}`),
    ...(details?.segments ?? []).map(([name, [before, after]]) => `Segment ${name}: ~${number(before)} → ~${number(after)} tokens`),
    ...(details?.findings ?? []).map(([code, path]) => `Finding: ${code} at ${path}`),
    isMiss(request) && `Fix: ${remedy}`,
  ];
  const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
  const heading = element("h3", request.reason ? `${verdict} (${request.kind})` : verdict);
  byId("request").replaceChildren(heading, ...lines.filter(Boolean).map((line) => element("p", line)));
}

function select(request) {
  state.selected = request;
  const at = state.requests.indexOf(request);
  state.start = at - (at % PAGE);
  describeRequest();
  return Promise.all([drawTimeline(), drawTreemap()]);
}

function showThread() {
  state.requests = threads[byId("thread").value]?.requests ?? requests;
  const loss = (request) => request.details?.lost ?? 0;
  const costliest = state.requests.reduce((most, each) => (loss(each) > loss(most) ? each : most));
  return Promise.all([select(costliest), drawTrend()]);
}

const ranked = [...threads].sort((one, other) => other.lost - one.lost || other.requests.length - one.requests.length);
for (const thread of ranked.slice(0, LISTED_THREADS)) {
  const label = `${thread.name}: ${number(thread.requests.length)} requests, ${number(thread.lost)} tokens lost`;
  byId("thread").add(new Option(label, thread.index));
}
byId("thread").add(new Option(`all ${number(threads.length)} threads`, "all"));
byId("thread").onchange = showThread;
byId("earlier").onclick = () => select(state.requests[state.start - PAGE]);
byId("later").onclick = () => select(state.requests[state.start + PAGE]);
byId("next-miss").onclick = () => {
  const after = state.requests.slice(state.requests.indexOf(state.selected) + 1);
  select(after.find(isMiss) ?? state.requests.find(isMiss));
};
matchMedia("(prefers-color-scheme: dark)").onchange = () => [drawTimeline(), drawTreemap(), drawTrend()];
showThread().then(() => {
  byId("timeline").on("plotly_click", (event) => select(state.requests[event.points[0].customdata - 1]));
  document.body.dataset.ready = "true";
});
