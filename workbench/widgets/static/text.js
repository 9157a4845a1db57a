// The selected branch as running text.
import { tokenClasses } from "./chips.js";
import { html, panel, refill, scrollWithin } from "./dom.js";
import { describeEnd, endingBadge } from "./endings.js";

/** `nodes` are the tokens that make up the span: several, if they split a character. */
function textSpan({ store: { tokens }, colouring }, nodes) {
  const node = nodes.at(-1);
  const colour = colouring.of(...nodes);
  const bytes = nodes.flatMap((part) => tokens.split[part]?.bytes ?? []);
  const spread =
    nodes.length > 1 ? `\n${nodes.length} tokens, with the bytes ${bytes.join(" | ")}` : "";
  const attributes = {
    class: `wb-piece ${tokenClasses(tokens, node)}${spread && " wb-partial"}`,
    "data-node": node,
    style: colour && `background-color:${colour}`,
    title: colouring.title(...nodes) + spread,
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

/** A thought is a fold, and a tool call a box with the call above its tokens. */
function sectionBox({ kind, start, label }, isGoingOn, opened) {
  const body = html("div");
  if (kind === "call") {
    const heading = html("div", { class: "wb-section-title" }, html("b", {}, "Tool call"), label);
    return { box: html("div", { class: "wb-section wb-call" }, heading, body), body };
  }
  const click = () => opened.set(start, !box.open);
  const title = html(
    "summary",
    { class: "wb-section-title", click },
    html("b", {}, "Thought"),
    label,
  );
  const attributes = { class: "wb-section wb-thought", open: opened.get(start) ?? isGoingOn };
  const box = html("details", attributes, title, body);
  return { box, body };
}

export function textPanel(view) {
  const { store, selection } = view;
  const click = (event) => {
    const span = event.target.closest("[data-node]");
    if (span) selection.select(Number(span.dataset.node));
  };
  const box = html("div", { class: "wb-body wb-prose", click });
  const legend = html("div", { class: "wb-legend" });
  const ending = html("div", { class: "wb-outcome" });
  const spanOf = new Map();
  const opened = new Map();
  let markedNode = null;

  /** The spans of the path, with those of each thought and call inside its box. */
  function grouped() {
    const { path } = selection;
    const sections = selection.end?.sections ?? [];
    const boxes = sections.map((own) => sectionBox(own, own.end >= path.length, opened));
    const placed = new Set();
    return path.flatMap((node, position) => {
      const span = spanOf.get(node);
      if (placed.has(span)) return [];
      placed.add(span);
      const inside =
        boxes[sections.findIndex((own) => own.start <= position && position < own.end)];
      inside?.body.append(span);
      return inside ? (inside.body.childElementCount === 1 ? [inside.box] : []) : [span];
    });
  }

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
    refill(box, grouped());
    const end = selection.end;
    const remarkable = end && (end.rank || end.pruned);
    refill(ending, remarkable && endingBadge(end, html("span", {}, describeEnd(end))));
    const scale = view.colouring.legend();
    refill(legend, scale && [`${view.colouring.name}:`, " ", scale]);
  }

  function markSelected() {
    box.querySelector(".wb-selected")?.classList.remove("wb-selected");
    const selected = spanOf.get(selection.node);
    selected?.classList.add("wb-selected");
    // A fold opens when the selection moves into it, but not for the one that a view starts with.
    const fold = selected?.closest("details");
    if (fold && markedNode !== null && markedNode !== selection.node) fold.open = true;
    markedNode = selection.node;
    if (selected) scrollWithin(box, fold && !fold.open ? fold : selected);
  }

  const redraw = (pathChanged) => {
    if (pathChanged) draw();
    markSelected();
  };
  selection.watch(redraw);
  view.onColouring(() => redraw(true));
  // Until the box is on the page it cannot scroll past a long prompt.
  view.onResize(box, markSelected);
  return panel("text", "Text", legend, [box, ending]);
}
