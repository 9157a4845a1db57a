// Puts panels together: all of them as the inspector, or one as a widget of its own.
import { chartsPanel } from "./charts.js";
import { debuggerControls } from "./controls.js";
import { html, mountFrame } from "./dom.js";
import { kvPanel } from "./kv_panel.js";
import { lensPanel } from "./lens.js";
import { rankingPanel } from "./ranking.js";
import { stepPanel } from "./step.js";
import { outputsPanel, runHeader, variablesPanel } from "./summary.js";
import { textPanel } from "./text.js";
import { treePanel } from "./tree.js";
import { View } from "./view.js";

const PANELS = {
  tree: treePanel,
  text: textPanel,
  step: stepPanel,
  charts: chartsPanel,
  lens: lensPanel,
  kv: kvPanel,
};
const KEYS = "The arrow keys move the selection, and M goes to the costliest mask.";

/** The tree, and in the same place the KV pool, which only a kernel can show. */
function treeAndPool(view) {
  if (!view.ask) return treePanel(view);
  const tabs = (current) =>
    ["Tree", "KV cache"].map((name, index) => {
      const click = () => {
        for (const [i, one] of both.entries()) one.hidden = i !== index;
      };
      const attributes = {
        class: "wb-tab",
        type: "button",
        "aria-pressed": String(index === current),
      };
      return html("button", { ...attributes, click }, name);
    });
  const both = [treePanel(view, tabs(0)), kvPanel(view, tabs(1))];
  both[1].hidden = true;
  return both;
}

function inspector(view) {
  const panels = () => {
    const left = [treeAndPool(view), textPanel(view), lensPanel(view, false), chartsPanel(view)];
    return [rankingPanel(view), html("div", { class: "wb-column" }, left), stepPanel(view)];
  };
  return [
    runHeader(view),
    view.model.get("state") && debuggerControls(view),
    view.store.size ? html("div", { class: "wb-panels" }, panels()) : outputsPanel(view),
    variablesPanel(view),
  ];
}

/** The rule lives inside the view, so the snapshot comes back whenever the view goes. */
function snapshotHider(name) {
  if (!name) return null;
  const snapshot = `.${CSS.escape(name)}`;
  // Its own output alone: an Output widget puts both it and the view inside another.
  const output = `.jp-OutputArea-child:has(> * > ${snapshot})`;
  return html("style", {}, `${snapshot}, ${output} { display: none }`);
}

export function renderPanels(model, el, link, notice = null) {
  const view = new View(model, link);
  const name = model.get("_panel");
  const whole = name === "all";
  const content = whole ? inspector(view) : (view.store.size ? PANELS[name] : outputsPanel)(view);
  const hider = snapshotHider(model.get("_snapshot_class"));
  const frame = mountFrame(
    el,
    `${whole ? "wb-inspector" : "wb-alone"} wb-run`,
    notice,
    content,
    hider,
  );
  Object.assign(frame, { tabIndex: 0, role: "group", ariaLabel: KEYS });
  frame.addEventListener("keydown", (event) => view.press(event));
  return () => {
    view.close();
    frame.remove();
  };
}
