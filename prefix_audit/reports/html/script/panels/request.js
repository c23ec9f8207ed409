// The chosen request: its verdict, the evidence, the cost and the fix.

import { filterLink, go, link } from "../address.js";
import { innerWidthOf } from "../chart.js";
import { column, data, isKnown, keyOf, labelOf, sourceOf } from "../data.js";
import { button, byId, fill, prose, wrap } from "../dom.js";
import { dollarsOf, duration, inputOf, lostTokensOf, momentOf, number, verdictOf } from "../format.js";
import { alignedPrefixes, differences } from "./comparison.js";
import { treemap } from "./treemap.js";

export const kindTag = (row) =>
  keyOf("kind", row) && wrap(`span.tag.${keyOf("kind", row)}`, keyOf("kind", row));

/** Brings the request into view, unless its start is there already. */
export function showRequest() {
  const { top } = byId("request").getBoundingClientRect();
  if (top > 0 && top < innerHeight - 200) return;
  byId("inspector").scrollIntoView();
}

/** Through the selection in time order, whichever conversation that leads to, and round again. */
function steps(rows, row) {
  const step = (name, text, candidates, isBack) => {
    const next = isBack
      ? (candidates.findLast((each) => each < row) ?? candidates.at(-1))
      : (candidates.find((each) => each > row) ?? candidates[0]);
    return button(name, () => go({ request: next + 1 }), { text, isOff: next === undefined || next === row });
  };
  const misses = rows.filter((each) => column.is_miss[each]);
  return wrap(
    "div.controls",
    wrap("div.joined", step("Previous request", "‹", rows, true), step("Next request", "›", rows)),
    wrap(
      "div.joined",
      step("Previous miss", "Previous miss", misses, true),
      step("Next miss", "Next miss", misses),
    ),
  );
}

function requestFigures(row) {
  const isPredicted = column.is_predicted[row] === 1;
  const figures = [
    ["Cost", dollarsOf([row], column.cost)],
    column.lost[row] > 0 && ["Lost", dollarsOf([row], column.lost_usd), `${lostTokensOf([row])} tokens`],
    ["Input tokens", inputOf([row])],
    [
      "Read from cache",
      number(column.read[row], isPredicted),
      isKnown(column.read[row]) && (isPredicted ? "predicted" : "recorded"),
    ],
  ];
  const entry = ([title, value, remark]) =>
    wrap("div", wrap("dt", title), wrap("dd.figure", value), remark && wrap("dd.dim", remark));
  return wrap("dl.figures", figures.filter(Boolean).map(entry));
}

function comparedWith(row, earlier) {
  if (!isKnown(earlier))
    return column.is_follow_up[row] ? null : wrap("p", "There is no earlier request to compare it with.");
  if (earlier < 0)
    return wrap("p", "The request that it was compared with is outside the filters that made this report.");
  const pause = column.time[row] - column.time[earlier];
  const other = [
    link({ request: earlier + 1 }, `request ${number(earlier + 1)}`),
    ` (${sourceOf(earlier)})`,
    isKnown(pause) && `, ${duration(pause)} earlier`,
  ];
  if (keyOf("conversation", earlier) === keyOf("conversation", row))
    return wrap("p", "Compared with ", other, ".");
  return wrap("p.note", "Compared with ", wrap("strong", "another conversation"), ": ", other, ".");
}

function diffCommand(row, earlier) {
  if (!isKnown(column.prefix[row]) || !isKnown(column.prefix[earlier] ?? Number.NaN)) return null;
  const places = [earlier, row].map(
    (each) =>
      Object.hasOwn(data.paths, keyOf("file", each)) &&
      `${data.paths[keyOf("file", each)]}:${column.line[each]}`,
  );
  if (!places.every(Boolean)) {
    const why =
      "This report does not hold the paths that `prefix-audit diff` needs. Name the files themselves, or add `--reveal names`.";
    return wrap("p.dim", prose(why));
  }
  const command = wrap("code", `prefix-audit diff ${places.join(" ")}`);
  const copy = ({ target }) => {
    getSelection().selectAllChildren(command);
    navigator.clipboard?.writeText(command.textContent).then(
      () => target.replaceChildren("Copied"),
      () => {},
    );
  };
  return wrap("div.command", command, button("Copy", copy));
}

function findingsOf(row) {
  const item = ([code, severity, path]) =>
    wrap("li", `${data.words.findings[code].title} (${severity}), at `, wrap("code", path));
  const found = data.findings[column.findings[row]];
  return found && [wrap("h3", "Findings"), wrap("ul", found.map(item))];
}

export function drawRequest(rows, row) {
  const [earlier, explanation] = [column.compared[row], data.explanations[column.explanation[row]]];
  const facts = [
    sourceOf(row),
    momentOf(column.time[row]),
    keyOf("model", row),
    keyOf("session", row) && `session ${labelOf("session", row)}`,
    keyOf("route", row) && `route ${labelOf("route", row)}`,
  ];
  const isCold = keyOf("cause", row) === "cold_start";
  const expected =
    column.is_predicted[row] === 0 &&
    isKnown(column.expected_read[row]) &&
    !isCold &&
    `The cache's rules predict a read of ${number(column.expected_read[row], true)} tokens, and ${number(column.read[row])} were recorded.`;
  fill(
    byId("request"),
    wrap(
      "div.heading",
      wrap(
        "p.dim",
        `Request ${number(row + 1)}, in conversation `,
        filterLink("conversation", keyOf("conversation", row), labelOf("conversation", row)),
      ),
      steps(rows, row),
    ),
    wrap("h2.verdict", verdictOf(row), " ", kindTag(row)),
    wrap("p.dim", facts.filter(Boolean).join(" · ")),
    !rows.includes(row) && wrap("p.note", "This request is outside the filters."),
    !isKnown(column.failure[row]) && requestFigures(row),
    explanation && !isCold && wrap("p.remedy", wrap("strong", "Fix: "), prose(explanation.remedy)),
    wrap("h3", earlier >= 0 ? "Beside the earlier request" : "This request"),
    comparedWith(row, earlier),
    alignedPrefixes(row, earlier, explanation),
    explanation && differences(row, explanation),
    diffCommand(row, earlier),
    explanation && [
      wrap("h3", "Evidence"),
      wrap(
        "p",
        prose(
          [data.words.causes[keyOf("cause", row)], ...explanation.evidence, expected]
            .filter(Boolean)
            .join(" "),
        ),
      ),
    ],
    findingsOf(row),
    treemap(row, innerWidthOf(byId("request"))),
  );
}
