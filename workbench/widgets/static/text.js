// The selected branch as running text.
import { tokenClasses } from "./chips.js";
import { html, panel, refill, scrollWithin } from "./dom.js";

/** `nodes` are the tokens that make up the span: several, if they split a character. */
function textSpan({ store: { tokens }, colouring }, nodes) {
  const node = nodes.at(-1);
  const colour = colouring.of(...nodes);
  const attributes = {
    class: `wb-piece ${tokenClasses(tokens, node)}`,
    "data-node": node,
    style: colour && `background-color:${colour}`,
    title: colouring.title(...nodes),
  };
  // A line break has no width, so it gets a sign that can be coloured and clicked.
  const sign = (part) => part.startsWith("\n") && html("span", { class: "wb-sign wb-break" });
  const parts = (tokens.piece[node] || "�").split(/(?=\n)/).map((part) => [sign(part), part]);
  return html("span", attributes, parts);
}

/** It stands for all of the image's tokens. */
function thumbnail({ nodes, src, alt }) {
  const title = `${alt}, in ${nodes.length} tokens`;
  return html("img", { class: "wb-piece wb-image", "data-node": nodes[0], src, alt, title });
}

export function textPanel(view) {
  const { store, selection } = view;
  const click = (event) => {
    const span = event.target.closest("[data-node]");
    if (span) selection.select(Number(span.dataset.node));
  };
  const box = html("div", { class: "wb-body wb-prose", click });
  const legend = html("div", { class: "wb-legend" });
  const spanOf = new Map();

  function draw() {
    spanOf.clear();
    let nodes = [];
    for (const node of selection.path) {
      const image = store.images[node];
      if (image) {
        spanOf.set(node, spanOf.get(image.nodes[0]) ?? thumbnail(image));
        continue;
      }
      nodes.push(node);
      if (!store.tokens.piece[node] && node !== selection.path.at(-1)) continue;
      const span = textSpan(view, nodes);
      for (const part of nodes) spanOf.set(part, span);
      nodes = [];
    }
    refill(box, [...new Set(spanOf.values())]);
    const scale = view.colouring.legend();
    refill(legend, scale && [`${view.colouring.name}:`, " ", scale]);
  }

  function markSelected() {
    box.querySelector(".wb-selected")?.classList.remove("wb-selected");
    const selected = spanOf.get(selection.node);
    selected?.classList.add("wb-selected");
    if (selected) scrollWithin(box, selected);
  }

  const redraw = (pathChanged) => {
    if (pathChanged) draw();
    markSelected();
  };
  selection.watch(redraw);
  view.onColouring(() => redraw(true));
  // Until the box is on the page it cannot scroll past a long prompt.
  view.onResize(box, markSelected);
  return panel("text", "Text", legend, box);
}
