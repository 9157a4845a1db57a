// The selected branch as running text, coloured by logprob.
import { html, panel, refill, scrollWithin } from "./dom.js";

function colourScale({ deepest, colours }) {
  const style = `background:linear-gradient(to right,${colours.join()})`;
  const ramp = html("i", { class: "wb-ramp", style });
  return html("div", { class: "wb-legend" }, "logprob 0", ramp, `−${-deepest} or less`);
}

function textSpan(tokens, id) {
  const [text, colour, logprob] = [tokens.piece[id] || "�", tokens.colour[id], tokens.logprob[id]];
  const attributes = {
    class: `wb-piece wb-${tokens.kind[id]}${tokens.backtracked[id] ? " wb-backtracked" : ""}`,
    "data-record": id,
    style: colour && `background-color:${colour}`,
    title: logprob === null ? tokens.kind[id] : `${tokens.kind[id]}, logprob ${logprob.toFixed(2)}`,
  };
  // A line break has no width, so it gets a sign that can be coloured and clicked.
  const parts = text.split(/(?=\n)/).map((part) => [
    part.startsWith("\n") && html("span", { class: "wb-sign wb-break" }),
    part,
  ]);
  return html("span", attributes, parts);
}

export function textPanel({ tokens, scale }, selection) {
  const box = html("div", { class: "wb-body wb-prose" });
  const spanOf = new Map();

  function draw() {
    const spans = [];
    spanOf.clear();
    // Backwards, so that the first tokens of a split character share the span of its last.
    for (const id of [...selection.path].reverse()) {
      if (tokens.piece[id] || !spans.length) spans.push(textSpan(tokens, id));
      spanOf.set(id, spans.at(-1));
    }
    refill(box, spans.reverse());
  }

  function markSelected() {
    box.querySelector(".wb-selected")?.classList.remove("wb-selected");
    const selected = spanOf.get(selection.id);
    selected?.classList.add("wb-selected");
    if (selected) scrollWithin(box, selected);
  }

  selection.watch((pathChanged) => {
    if (pathChanged) draw();
    markSelected();
  });
  // Until the box is on the page it cannot scroll past a long prompt.
  requestAnimationFrame(markSelected);
  return panel("text", "Text", colourScale(scale), box);
}
