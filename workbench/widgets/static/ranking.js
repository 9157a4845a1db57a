// The branches of a search that finished, best first, with their scores.
import { oneLine, visibleLabel } from "./chips.js";
import { html, panel, refill } from "./dom.js";
import { count, table } from "./figures.js";
import { cutLabel, sharedWithAny } from "./labels.js";

const ROWS_SHOWN = 100;

function writtenBy(store, { node }) {
  const { kind, piece } = store.tokens;
  const written = store.pathTo(node).filter((at) => kind[at] !== "prompt");
  return written.map((at) => oneLine(piece[at])).join("");
}

/** A row for each end, but one for those that are alike, as SMC's resampled particles are. */
function rowsOf(store, ranked) {
  const rows = new Map();
  for (const end of ranked) {
    const text = writtenBy(store, end);
    const key = JSON.stringify([end.search, end.rank, end.weight, text]);
    if (!rows.has(key)) rows.set(key, { ...end, text, nodes: [] });
    rows.get(key).nodes.push(end.node);
  }
  return [...rows.values()];
}

function rankingTable({ selection }, ranked) {
  const texts = ranked.map((end) => end.text);
  const weighed = ranked.some((end) => end.weight);
  const row = (end, index) => {
    const rivals = index ? texts.slice(0, index) : texts.slice(1, 2);
    const shared = sharedWithAny(texts[index], rivals);
    const place = end.won ? html("b", { class: "wb-star" }, "★ winner") : `#${end.rank}`;
    const copies = end.nodes.length > 1 && ` ×${count(end.nodes.length)}`;
    const click = () => selection.selectBranch(end.node);
    return html(
      "tr",
      { title: texts[index], click },
      html("td", {}, html("button", { class: "wb-link", type: "button" }, place, copies)),
      html("td", {}, end.score),
      weighed && html("td", {}, end.weight),
      html("td", {}, texts[index] ? cutLabel(texts[index], shared) : visibleLabel("")),
    );
  };
  return table(
    "wb-ranks",
    ["rank", "score", ...(weighed ? ["weight"] : []), "text"],
    ranked.map(row),
  );
}

export function rankingPanel(view) {
  const { store, selection } = view;
  const [box, aside] = [html("div", { class: "wb-body" }), html("div", { class: "wb-legend" })];
  const element = panel("ranking", "Ranking", aside, box);
  let [drawn, shown] = [null, []];

  function draw({ ends }) {
    const order = (a, b) => a.search - b.search || b.won - a.won || a.rank - b.rank;
    const ranked = ends.filter((end) => end.rank).sort(order);
    shown = rowsOf(store, ranked.slice(0, ROWS_SHOWN));
    element.hidden = ranked.length === 0;
    if (element.hidden) return;
    const lost = ends.filter((end) => end.pruned && !end.rank).length;
    const facts = [
      ranked[0].won && ranked[0].weight && "the winner was drawn by weight",
      shown.some((end) => end.weight && end.nodes.length > 1) && "each copy has its row's weight",
      ranked.length > ROWS_SHOWN && `the first ${ROWS_SHOWN} of ${count(ranked.length)}`,
      lost > 0 && `${count(lost)} more pruned on the way`,
    ];
    refill(aside, facts.filter(Boolean).join(" · "));
    refill(box, rankingTable(view, shown));
  }

  selection.watch(() => {
    if (drawn !== store.runs[selection.run]) draw(store.runs[selection.run]);
    drawn = store.runs[selection.run];
    const own = shown.findIndex(({ nodes }) => nodes.includes(selection.path.at(-1)));
    for (const [index, row] of box.querySelectorAll("tbody tr").entries()) {
      row.ariaCurrent = index === own ? "true" : null;
    }
  });
  return element;
}
