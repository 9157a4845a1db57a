// One token: its candidates, the funnel that they went through, and the work of its step.
import { chip, visibleLabel } from "./chips.js";
import { factList, html, panel, refill } from "./dom.js";

function percent(share) {
  if (share === 0 || share === 1) return `${100 * share}%`;
  if (share < 0.001) return "<0.1%";
  return share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

function meter(share, text) {
  const bar = html("i", { style: `width:${100 * share}%` });
  return html("span", { class: "wb-meter" }, bar, html("span", {}, text));
}

function gridTable(name, headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", {}, heading)));
  return html("table", { class: name }, html("thead", {}, head), html("tbody", {}, rows));
}

function candidateRow({ label, chosen, probabilities, fate }) {
  const survived = { masked: 1, removed: 2 }[fate] ?? 3;
  return html(
    "tr",
    { class: chosen ? "wb-chosen" : fate && "wb-lost" },
    html("td", { title: label }, visibleLabel(label)),
    probabilities.slice(0, survived).map((share) => html("td", {}, meter(share, percent(share)))),
    fate && html("td", { class: "wb-fate", colspan: 3 - survived }, fate),
  );
}

function funnelTable(levels) {
  const widest = Math.max(...levels.map((level) => level.size));
  const row = ({ name, size, kept }) => {
    const share = Math.log1p(size) / Math.log1p(widest);
    return html(
      "tr",
      {},
      html("td", { title: name }, name),
      html("td", {}, meter(share, size.toLocaleString("en"))),
      html("td", {}, kept !== null && meter(kept, percent(kept))),
    );
  };
  return gridTable("wb-funnel", ["funnel", "tokens left", "prob. kept"], levels.map(row));
}

function candidateTable(candidates) {
  const columns = ["model", "after mask", "as drawn"].slice(0, candidates[0].probabilities.length);
  return gridTable("wb-candidates", ["candidate", ...columns], candidates.map(candidateRow));
}

function describeToken(detail) {
  return [
    factList(detail.facts),
    detail.note && html("div", { class: "wb-note" }, detail.note),
    detail.funnel.length > 0 && funnelTable(detail.funnel),
    detail.candidates.length > 0 && candidateTable(detail.candidates),
    detail.printed && html("div", { class: "wb-printed wb-prose" }, detail.printed),
    factList(detail.work),
  ];
}

/** `detailOf(id)` gives what details.py says of a token, or nothing if that has yet to arrive. */
export function stepPanel({ tokens }, selection, detailOf) {
  const title = html("span");
  const selected = html("div", { class: "wb-legend" });
  const box = html("div", { class: "wb-body" });
  selection.watch(() => {
    const { id } = selection;
    const detail = id !== null && detailOf(id);
    const absent = id === null ? "Click a token to see its candidates." : "Waiting for the kernel…";
    refill(title, id === null ? "Step" : `Step ${tokens.step[id]}`);
    refill(selected, id !== null && [`record ${id}`, detail && ` · token ${detail.token}`, chip(tokens, id)]);
    refill(box, detail ? describeToken(detail) : html("div", { class: "wb-note" }, absent));
  });
  return panel("step", title, selected, box);
}
