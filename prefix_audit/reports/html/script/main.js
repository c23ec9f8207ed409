// Draws the page from its address.

import { chosen, FILTERS, link, NO_FILTERS, selectedRows } from "./address.js";
import { hideTip, stripes } from "./chart.js";
import { data, worstOf } from "./data.js";
import { byId, fill, keepingFocus, wrap } from "./dom.js";
import { counted, verdictOf } from "./format.js";
import { drawAbout } from "./panels/about.js";
import { drawContent } from "./panels/content.js";
import { drawFilters } from "./panels/filters.js";
import { drawBill, drawFixes, drawTotals } from "./panels/money.js";
import { drawBuckets, drawFindings, drawScore } from "./panels/prompts.js";
import { drawCauses, drawGroups, drawRequests } from "./panels/rankings.js";
import { drawRequest, showRequest } from "./panels/request.js";
import { drawSpend } from "./panels/spend.js";
import { drawTimeline } from "./panels/timeline.js";

const PANELS = [
  drawTotals,
  drawSpend,
  drawBill,
  drawFixes,
  drawCauses,
  drawGroups,
  drawContent,
  drawBuckets,
  drawScore,
  drawFindings,
];
// What is on the page. Stepping through requests leaves the selection's panels as they are.
const drawn = { key: null, rows: [], width: 0 };

function drawSelection() {
  const rows = selectedRows();
  drawFilters(rows);
  byId("panels").hidden = !rows.length;
  fill(
    byId("nothing"),
    !rows.length && wrap("p", "No request passes these filters. ", link(NO_FILTERS, "Show every request")),
  );
  if (rows.length) for (const panel of PANELS) panel(rows);
  return rows;
}

function drawPage() {
  hideTip();
  drawn.width = document.body.clientWidth;
  const key = JSON.stringify([drawn.width, ...[...FILTERS, "by"].map(chosen)]);
  const isNew = key !== drawn.key;
  if (isNew) Object.assign(drawn, { key, rows: drawSelection() });
  const { rows } = drawn;
  let news = counted(rows.length, "request");
  if (rows.length) {
    const asked = Number(chosen("request")) - 1;
    const row = Number.isInteger(asked) && asked >= 0 && asked < data.count ? asked : worstOf(rows);
    drawRequests(rows, row);
    drawTimeline(rows, row);
    drawRequest(rows, row);
    news = `${isNew ? `${news}. ` : ""}Request ${row + 1}: ${verdictOf(row)}`;
  }
  byId("status").textContent = news;
}

document.body.append(stripes());
drawAbout();
drawPage();
if (chosen("request")) showRequest();
addEventListener("hashchange", () => keepingFocus(drawPage));
addEventListener("resize", () => document.body.clientWidth !== drawn.width && keepingFocus(drawPage));
addEventListener("keydown", (event) => event.key === "Escape" && hideTip());
addEventListener("scroll", hideTip);
document.body.dataset.ready = "true";
