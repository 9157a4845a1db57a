// A run while it is written: its progress, and its tree, which follows the newest tokens.
import { html, mountFrame, refill } from "./dom.js";
import { connect } from "./feed.js";
import { count } from "./figures.js";
import { LocalModel } from "./local_model.js";
import { modelName, outputsPanel } from "./summary.js";
import { treePanel } from "./tree.js";
import { View } from "./view.js";

function render(store, el) {
  const view = new View(new LocalModel({ _place: {}, colour_by: "logprob" }), { store, ask: null });
  const facts = html("span", { class: "wb-note" });
  const header = html("div", { class: "wb-header" }, modelName(store.runs[0].model), facts);
  const bar = html("div", { class: "wb-progress", role: "progressbar" }, html("i"));
  const frame = mountFrame(
    el,
    "wb-live",
    header,
    bar,
    (store.size ? treePanel : outputsPanel)(view),
  );
  frame.addEventListener("keydown", (event) => view.press(event));

  function draw() {
    const { done, speed } = store.progress;
    refill(facts, [`${count(speed)} tokens/s`, ...store.runs[0].facts].join(" · "));
    bar.toggleAttribute("hidden", done === null);
    bar.ariaValueNow = Math.round(100 * done);
    bar.firstChild.style.scale = `${done} 1`;
  }

  view.onData(draw);
  draw();
  return () => {
    view.close();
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
