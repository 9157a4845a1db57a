// One token: what the controller did, the funnel, the candidates, and the work of its step.
import { candidateTable, optionTable } from "./candidates.js";
import { chip } from "./chips.js";
import { factList, html, panel, refill } from "./dom.js";
import { funnelTable } from "./figures.js";
import { Questions } from "./questions.js";

function quoted(name, caption, text) {
  const words = html("div", { class: `wb-${name} wb-prose` }, text);
  return text && html("div", { class: "wb-quoted" }, html("span", {}, caption), words);
}

function describeToken(detail, questions) {
  const ask = (candidate) => questions.why(candidate);
  const branch = questions.canBranch && (({ token }) => questions.branch({ token }));
  const pick = questions.canBranch && ((option) => questions.branch({ option }));
  return [
    factList(detail.facts),
    quoted("actions", "did", detail.actions.join("\n")),
    quoted("printed", "printed", detail.printed),
    detail.note && html("div", { class: "wb-note" }, detail.note),
    detail.options.length > 0 && optionTable(detail.options, pick),
    detail.funnel.length > 0 && funnelTable(detail.funnel),
    detail.candidates.length > 0 &&
      candidateTable(detail.candidates, { ask, branch: detail.drawn && branch }),
    html("div", {}, factList(detail.work), factList(detail.phases), factList(detail.queue)),
  ];
}

export function stepPanel(view) {
  const { store, selection } = view;
  const title = html("span");
  const selected = html("div", { class: "wb-legend" });
  const box = html("div", { class: "wb-body" });
  const questions = new Questions(view);
  let [shown, fetching] = [undefined, false];

  /** One question at a time, or a held arrow key would queue up a hundred. */
  async function fetchDetail(node) {
    if (fetching) return;
    const { details } = store;
    fetching = true;
    const detail = await view.ask({ kind: "detail", node }).catch((error) => error);
    fetching = false;
    const current = details === store.details && node === selection.node;
    if (!(detail instanceof Error)) details.set(node, detail);
    if (detail instanceof Error && current) refill(box, detail.message);
    else draw();
  }

  function draw() {
    const { node } = selection;
    const { tokens } = store;
    const detail = store.details.get(node);
    if (node !== shown) questions.clear();
    shown = node;
    refill(title, node === null ? "Step" : `Step ${tokens.step[node]}`);
    const ids = `record ${tokens.record[node]}${detail ? ` · token ${detail.token}` : ""}`;
    refill(selected, node !== null && [ids, chip(tokens, node)]);
    // The last token's figures stay, faded, so that the panel does not flicker.
    box.classList.toggle("wb-stale", node !== null && !detail);
    box.inert = node !== null && !detail;
    if (detail) refill(box, describeToken(detail, questions));
    else if (node === null) refill(box, html("div", { class: "wb-note" }, "Click a token."));
    else fetchDetail(node);
  }

  selection.watch(draw);
  return panel("step", title, selected, [box, questions.element]);
}
