// What was read, and whether the file is safe to share.

import { column, data, everyRow, whereKnown } from "../data.js";
import { byId, fill, prose, wrap } from "../dom.js";
import { counted } from "../format.js";

const PRIVACY = {
  none: "Private names are HMACs, and this file holds no prompt text.",
  names: "Made with `--reveal names`: it holds private names. Read it before you share it.",
  text: "Made with `--reveal text`: it holds lines of your prompts. Read it before you share it.",
};

export function drawAbout() {
  const timed = whereKnown(everyRow, column.time);
  const days = timed.length
    ? [timed[0], timed.at(-1)].map((row) => new Date(column.time[row]).toISOString().slice(0, 10))
    : [];
  const period = days.length ? `, ${[...new Set(days)].join(" to ")} (UTC)` : "";
  const isWarning = (line) => line.tone === "bad";
  fill(
    byId("subtitle"),
    wrap("p.dim", counted(data.count, "request"), period),
    wrap(data.reveal === "none" ? "p.dim" : "p.warning", prose(PRIVACY[data.reveal])),
    data.read.filter(isWarning).map((line) => wrap("p.warning.wide", prose(line.text))),
  );
  fill(
    byId("about"),
    wrap("h2", "About this report"),
    data.read.filter((line) => !isWarning(line)).map((line) => wrap("p", `${line.text}.`)),
    data.notes.map((note) => wrap("p", prose(note))),
    wrap("p", `A figure after ~ is an estimate. Times are in UTC. The HMAC key's id is ${data.key_id}.`),
    data.learned.map(({ title, details, verbatim }) => [
      wrap("h3", title),
      details.map((each) => wrap("p", each)),
      wrap("pre.lines", verbatim.join("\n")),
    ]),
  );
}
