// Causes, groups and requests, each ranked by dollars.

import { chosen, filterLink, go, link } from "../address.js";
import {
  column,
  costs,
  data,
  dimensions,
  groupRows,
  hitRate,
  isKnown,
  keyOf,
  labelOf,
  losses,
  sum,
} from "../data.js";
import { byId, element, fill, heading, menu, meter, wrap } from "../dom.js";
import {
  COST_TITLE,
  costOf,
  counted,
  LOSS_TITLE,
  lossOf,
  momentOf,
  number,
  percent,
  verdictOf,
} from "../format.js";
import { pagedTable } from "../table.js";
import { kindTag, showRequest } from "./request.js";

const GROUPS_AT_ONCE = 6;
const requestCount = {
  title: "Requests",
  kind: "number",
  rank: (rows) => rows.length,
  cell: (rows) => number(rows.length),
};
const lossColumn = { title: LOSS_TITLE, kind: "number", rank: (rows) => sum(rows, losses), cell: lossOf };
const costColumn = { title: COST_TITLE, kind: "number", rank: (rows) => sum(rows, costs), cell: costOf };

export function drawCauses(rows) {
  const { cause, kind } = dimensions;
  const missed = rows.filter((row) => keyOf("cause", row));
  const groups = [
    ...groupRows(missed, (row) => `${cause.codes[row]} ${kind.codes[row]} ${column.is_likely[row]}`).values(),
  ];
  const most = Math.max(...groups.map((group) => sum(group, losses) || 0));
  const name = (group) => [
    filterLink("cause", keyOf("cause", group[0]), verdictOf(group[0])),
    wrap("div.under", kindTag(group[0]), meter(sum(group, losses) / most, "rebuilds")),
  ];
  const unjudged = sum(rows, column.is_unjudged);
  fill(
    byId("causes"),
    heading("Why the cache missed"),
    groups.length > 0 &&
      pagedTable("Causes", [{ title: "Cause", cell: name }, requestCount, lossColumn], groups, LOSS_TITLE),
    !groups.length && !unjudged && wrap("p.dim", "None of these requests missed."),
    unjudged > 0 && wrap("p.note", `Too little is known to judge ${counted(unjudged, "request")}.`),
  );
}

/** When a conversation or session began, and with which models, where and for whom. */
function circumstances(rows) {
  const values = (name) => [...new Set(rows.map((row) => keyOf(name, row)))].filter(Boolean).join(", ");
  const agent = values("agent").replace(/^main$/, "");
  return [momentOf(column.time[rows[0]], false), values("model"), values("project"), agent]
    .filter(Boolean)
    .join(" · ");
}

export function drawGroups(rows) {
  const names = Object.keys(dimensions).filter(
    (name) =>
      name === "conversation" || (dimensions[name].keys.length > 1 && !["cause", "kind"].includes(name)),
  );
  const by = [chosen("by"), data.by, "conversation"].find((name) => names.includes(name));
  const { title, codes } = dimensions[by];
  const groups = [...groupRows(rows, (row) => codes[row]).values()];
  const hasCircumstances = by === "conversation" || by === "session";
  const name = (group) => [
    filterLink(by, keyOf(by, group[0]), labelOf(by, group[0])),
    hasCircumstances && wrap("small", circumstances(group)),
  ];
  const columns = [
    { title, cell: name },
    { ...requestCount, kind: "number.optional" },
    { title: "Hit rate", kind: "number.optional", cell: (group) => percent(hitRate(group)) },
    lossColumn,
    costColumn,
  ];
  const list = wrap("div");
  const search = (text) => {
    const matches = (group) =>
      `${labelOf(by, group[0])} ${hasCircumstances ? circumstances(group) : ""}`.toLowerCase().includes(text);
    const found = text ? groups.filter(matches) : groups;
    fill(
      list,
      found.length
        ? pagedTable("Groups", columns, found, COST_TITLE, GROUPS_AT_ONCE)
        : wrap("p.dim", "Nothing matches."),
    );
  };
  search("");
  const oninput = (event) => search(event.target.value.trim().toLowerCase());
  const options = names.map((each) => [each, `By ${dimensions[each].title.toLowerCase()}`]);
  fill(
    byId("groups"),
    heading(
      "Who spent it",
      wrap(
        "div.controls",
        groups.length > GROUPS_AT_ONCE &&
          element("input", { type: "search", placeholder: "Find", "aria-label": "Find a group", oninput }),
        options.length > 1 && menu("Group by", options, by, (each) => go({ by: each })),
      ),
    ),
    list,
  );
}

// The list stays on its page while the reader goes through its requests.
const listed = { rows: null, current: null, frame: null };

export function drawRequests(rows, current) {
  listed.current = current;
  if (listed.rows === rows) {
    listed.frame.redraw();
    return;
  }
  const name = (row) => [
    link({ request: row + 1 }, verdictOf(row), {
      "aria-current": row === listed.current,
      "data-focus": row + 1,
      after: showRequest,
    }),
    wrap(
      "small",
      [
        `Request ${number(row + 1)}`,
        isKnown(column.time[row]) && momentOf(column.time[row]),
        labelOf("conversation", row),
      ]
        .filter(Boolean)
        .join(" · "),
    ),
  ];
  const columns = [
    { title: "Request", order: "ascending", rank: (row) => -row, cell: name },
    { ...lossColumn, rank: (row) => losses[row], cell: (row) => lossOf([row]) },
    { ...costColumn, rank: (row) => costs[row], cell: (row) => costOf([row]) },
  ];
  Object.assign(listed, { rows, frame: pagedTable("Requests", columns, rows, LOSS_TITLE) });
  fill(byId("requests"), heading("Requests"), listed.frame);
}
