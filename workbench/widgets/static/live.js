// A run while it is written: its progress, and the end of each branch's text. The browser shares
// the model's cores, so an update only changes the text of elements that are already there.
import { html, mountFrame } from "./dom.js";
import { connect } from "./feed.js";
import { count } from "./figures.js";

const BRANCHES_SHOWN = 8;
const CHARACTERS_SHOWN = 1600;

/** The last of a branch's text, as the prompt's part and the generated part. */
function tail({ parent, piece, kind }, end, room) {
  const parts = ["", ""];
  for (let node = end; node !== null && parts[0].length + parts[1].length < room; ) {
    const part = kind[node] === "prompt" ? 0 : 1;
    parts[part] = piece[node] + parts[part];
    node = parent[node];
  }
  return parts;
}

/** Text nodes, and a function that sets them. */
function slots(number) {
  const nodes = Array.from({ length: number }, () => new Text());
  const write = (...texts) => {
    for (const [index, node] of nodes.entries()) {
      if (node.data !== texts[index]) node.data = texts[index];
    }
  };
  return [nodes, write];
}

function branchRow() {
  const [[name, prompt, written], write] = slots(3);
  const words = html("span", {}, html("span", { class: "wb-note" }, prompt), written);
  const text = html("div", { class: "wb-prose" }, words);
  const element = html("div", { class: "wb-row" }, html("div", { class: "wb-note" }, name), text);
  return { element, write };
}

function render(store, el) {
  const [[name, facts], writeHeader] = slots(2);
  const title = [html("b", {}, name), html("span", { class: "wb-note" }, facts)];
  const bar = html("div", { class: "wb-progress", role: "progressbar" }, html("i"));
  const rows = Array.from({ length: BRANCHES_SHOWN }, branchRow);
  const lines = rows.map((row) => row.element);
  const body = html("div", { class: "wb-body" }, lines);
  const frame = mountFrame(el, "wb-live", html("div", { class: "wb-header" }, title), bar, body);

  function draw() {
    const [run] = store.runs;
    const { done, speed } = store.progress;
    const model = run.model.split("/").filter(Boolean).at(-1);
    writeHeader(model, [`${count(speed)} tokens/s`, ...run.facts].join(" · "));
    bar.toggleAttribute("hidden", done === null);
    bar.ariaValueNow = Math.round(100 * done);
    bar.firstChild.style.scale = `${done} 1`;
    const shown = run.ends.filter((end) => end.reason !== "pruned").slice(0, BRANCHES_SHOWN);
    const single = shown.length === 1;
    const room = single ? CHARACTERS_SHOWN : CHARACTERS_SHOWN / BRANCHES_SHOWN;
    body.classList.toggle("wb-single", single);
    for (const [index, { element, write }] of rows.entries()) {
      element.toggleAttribute("hidden", index >= shown.length);
      if (index >= shown.length) continue;
      const { node, text, branch, reason } = shown[index];
      const parts = text === undefined ? tail(store.tokens, node, room) : ["", text.slice(-room)];
      const label = reason === "open" ? `branch ${branch}` : `${branch}: ${reason}`;
      write(label, ...parts.map((part) => (single ? part : part.replaceAll("\n", "↵"))));
    }
  }

  const unwatch = store.watch(draw);
  draw();
  return () => {
    unwatch();
    frame.remove();
  };
}

export default () => {
  let store;
  return {
    initialize({ model }) {
      ({ store } = connect(model));
    },
    render: ({ el }) => render(store, el),
  };
};
