// The token tree. The rows and their lanes are laid out in outline.py.
import { chip, endingBadge } from "./chips.js";
import { html, panel, refill, scrollWithin } from "./dom.js";

const ROWS_FILLED_AT_ONCE = 40;

function connectors(row) {
  const line = (look, lane) => html("i", { class: `wb-line wb-${look}`, style: `--lane:${lane}` });
  return [
    row.passing.map((lane) => line("passing", lane)),
    row.joint === "elbow" && line("elbow", row.depth - 1),
    row.joint === "straight" && line("straight", row.depth),
    row.hasChildren && line("stem", row.depth),
    line("dot", row.depth),
  ];
}

class TreeRow {
  filled = false;
  #unfolded = new Set();

  constructor(row, tokens, selection) {
    Object.assign(this, { row, tokens, selection });
    this.stretch = html("div", { class: "wb-stretch" });
    const attributes = { class: "wb-row", style: `--depth:${row.depth}` };
    this.element = html("div", attributes, connectors(row), this.stretch);
  }

  fill() {
    const chips = (start, end) =>
      this.row.tokens.slice(start, end).map((id) => chip(this.tokens, id));
    const parts = [];
    let start = 0;
    for (const fold of this.row.folds) {
      parts.push(chips(start, fold.start), this.#foldButton(fold));
      start = this.#unfolded.has(fold) ? fold.start : fold.end;
    }
    refill(this.stretch, parts, chips(start), this.row.ends.map((end) => this.#badge(end)));
    this.filled = true;
    this.chipOf(this.selection.id)?.classList.add("wb-selected");
  }

  chipOf(id) {
    return this.stretch.querySelector(`[data-record="${id}"]`);
  }

  /** The token's chip, drawn and unfolded if need be. */
  reveal(id) {
    if (!this.chipOf(id)) {
      const index = this.row.tokens.indexOf(id);
      this.#unfolded.add(this.row.folds.find((fold) => fold.start <= index && index < fold.end));
      this.fill();
    }
    return this.chipOf(id);
  }

  #foldButton(fold) {
    const open = this.#unfolded.has(fold);
    const click = () => {
      if (!this.#unfolded.delete(fold)) this.#unfolded.add(fold);
      this.fill();
    };
    const attributes = { class: "wb-fold", "aria-expanded": String(open), click };
    return html("button", attributes, `${open ? "−" : "+"} ${fold.label}`);
  }

  #badge(ending) {
    const badge = endingBadge(ending);
    const last = this.row.tokens.at(-1);
    if (last !== undefined) badge.addEventListener("click", () => this.selection.selectEnd(last));
    return badge;
  }
}

function kindLegend(tokens) {
  const present = new Set(tokens.kind);
  if (tokens.backtracked.includes(true)) present.add("backtracked");
  const kinds = ["prompt", "sampled", "forced", "healed", "backtracked"];
  const sample = (kind) => html("span", { class: `wb-chip wb-${kind}` }, kind);
  return html("div", { class: "wb-legend" }, kinds.filter((k) => present.has(k)).map(sample));
}

export function treePanel({ rows, tokens }, selection, cleanups) {
  const views = rows.map((row) => new TreeRow(row, tokens, selection));
  const box = html("div", { class: "wb-body" }, views.map((view) => view.element));

  // Of a thousand branches, only those that are scrolled near get their chips.
  const viewOf = new Map(views.map((view) => [view.element, view]));
  const fillNear = (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting && !viewOf.get(target).filled) viewOf.get(target).fill();
    }
  };
  const observer = new IntersectionObserver(fillNear, { root: box, rootMargin: "400px" });
  views.slice(0, ROWS_FILLED_AT_ONCE).forEach((view) => view.fill());
  views.slice(ROWS_FILLED_AT_ONCE).forEach((view) => observer.observe(view.element));
  cleanups.push(() => observer.disconnect());

  selection.watch((pathChanged) => {
    if (pathChanged) {
      const onPath = new Set(selection.path.map((id) => selection.rowOf[id]));
      views.forEach((view, index) => view.element.classList.toggle("wb-on-path", onPath.has(index)));
    }
    box.querySelector(".wb-selected")?.classList.remove("wb-selected");
    if (selection.id === null) return;
    const selected = views[selection.rowOf[selection.id]].reveal(selection.id);
    selected.classList.add("wb-selected");
    scrollWithin(box, selected);
  });
  return panel("tree", "Tree", kindLegend(tokens), box);
}
