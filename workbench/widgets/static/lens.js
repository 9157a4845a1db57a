// The logit lens along the selected branch: for each layer and token, what that layer predicted.
import { chip, spelling, visibleText } from "./chips.js";
import { html, panel, refill } from "./dom.js";
import { count, percent } from "./figures.js";

/** A long text is drawn a stretch at a time, around the selection. */
const TOKENS_SHOWN = 60;
const STRONGEST = 0.6;

function shade(share) {
  return `rgb(var(--wb-blue) / ${(STRONGEST * share).toFixed(2)})`;
}

function wholePercent(share) {
  if (share < 0.005) return "<1%";
  return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
}

function cell(node, entry) {
  if (!entry) return html("td", { "data-node": node });
  const [layer, label, share, wasWritten] = entry;
  const attributes = {
    "data-node": node,
    class: wasWritten && "wb-agrees",
    style: `background-color:${shade(share)}`,
    title: `layer ${layer} predicts ${JSON.stringify(label)} at ${percent(share)}`,
  };
  const parts = [html("span", {}, visibleText(label)), html("small", {}, wholePercent(share))];
  return html("td", attributes, html("div", {}, parts));
}

function lensTable({ tokens, children }, path, nodes) {
  const next = (at) => children[at].filter((child) => path.includes(child));
  const heading = (node) =>
    html("th", { "data-node": node }, chip(tokens, node, spelling(tokens, node, next)));
  const layers = new Set(nodes.flatMap((node) => tokens.lens[node].map(([layer]) => layer)));
  const row = (layer) => {
    const entry = (node) => tokens.lens[node].find(([own]) => own === layer);
    const cells = nodes.map((node) => cell(node, entry(node)));
    return html("tr", {}, html("th", { scope: "row" }, String(layer)), cells);
  };
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, html("th", {}, "layer"), nodes.map(heading))),
    html("tbody", {}, [...layers].sort((a, b) => b - a).map(row)),
  );
}

/** Beside the other panels, it is hidden for as long as no token has a lens. */
export function lensPanel(view, alone = true) {
  const { store, selection } = view;
  const click = ({ target }) => {
    const found = target.closest("[data-node]");
    if (found) selection.select(Number(found.dataset.node));
  };
  const box = html("div", { class: "wb-body", click });
  const legend = html("div", { class: "wb-legend" });
  const element = panel("lens", "Lens", legend, box);
  let [all, shown] = [[], []];

  function draw() {
    const at = all.findLastIndex((node) => node <= selection.node);
    const first = Math.max(0, Math.min(at - TOKENS_SHOWN / 2, all.length - TOKENS_SHOWN));
    shown = all.slice(first, first + TOKENS_SHOWN);
    element.hidden = !alone && !store.tokens.lens.some(Boolean);
    const style = `background:linear-gradient(to right,${shade(0)},${shade(1)})`;
    const part = `tokens ${count(first + 1)} to ${count(first + shown.length)} of ${count(all.length)} ·`;
    const key = html("span", {}, "each layer's top token, bold if it was written ·");
    const bar = html("i", { class: "wb-ramp", style });
    const ramp = html("span", { class: "wb-legend" }, "0%", bar, "100%");
    refill(legend, shown.length < all.length && `${part} `, shown.length > 0 && [key, ramp]);
    const none = html("div", { class: "wb-note" }, 'No layer was read here: pass layers="all".');
    refill(box, shown.length > 0 ? lensTable(store, selection.path, shown) : none);
  }

  function markSelected() {
    for (const one of box.querySelectorAll(":is(th, td)[data-node]")) {
      one.classList.toggle("wb-selected", Number(one.dataset.node) === selection.node);
    }
    const [corner, ...columns] = box.querySelectorAll("thead th");
    const own = box.querySelector("th.wb-selected")?.getBoundingClientRect();
    if (!own) return;
    const [from, to] = [corner.getBoundingClientRect().right, box.getBoundingClientRect().right];
    if (own.left >= from - 1 && own.right <= to) return;
    // It stops at the edge of a column, or a figure that is cut would read as another.
    const lefts = columns.map((one) => one.getBoundingClientRect().left);
    const first = own.left < from ? own.left : lefts.find((left) => own.right - left <= to - from);
    box.scrollLeft += Math.min(first ?? own.left, own.left) - from;
  }

  selection.watch((pathChanged) => {
    if (pathChanged) all = selection.path.filter((node) => store.tokens.lens[node]);
    const atAnEnd = [shown[0], shown.at(-1)].includes(selection.node) && all.length > shown.length;
    const outside = all.includes(selection.node) && !shown.includes(selection.node);
    if (pathChanged || atAnEnd || outside) draw();
    markSelected();
  });
  view.onResize(box, markSelected);
  return element;
}
