// The inspector: puts the panels together, and ties their selection to the widget's model.
import { chartsPanel } from "./charts.js";
import { html } from "./dom.js";
import { Selection } from "./selection.js";
import { stepPanel } from "./step.js";
import { outputsPanel, runHeader, variablesPanel } from "./summary.js";
import { textPanel } from "./text.js";
import { treePanel } from "./tree.js";

/** The rule lives inside the view, so the snapshot comes back whenever the view goes. */
function snapshotHider(name) {
  if (!name) return null;
  const snapshot = `.${CSS.escape(name)}`;
  return html("style", {}, `${snapshot}, .jp-OutputArea-child:has(${snapshot}) { display: none }`);
}

function tracePanels(model, payload, cleanups) {
  const selection = new Selection(model, payload);
  const follow = () => selection.follow();
  for (const event of ["change:selected", "change:_selected_detail"]) {
    model.on(event, follow);
    cleanups.push(() => model.off(event, follow));
  }

  function detailOf(id) {
    const sent = model.get("_selected_detail");
    return sent.id === id ? sent : payload.details[id];
  }

  function click(event) {
    const token = event.target.closest("[data-record]");
    if (token) selection.select(Number(token.dataset.record));
    event.currentTarget.focus({ preventScroll: true });
  }

  function keydown(event) {
    const modified = event.shiftKey || event.ctrlKey || event.altKey || event.metaKey;
    const target = modified ? undefined : selection.neighbour(event.key);
    if (target === undefined) return;
    // Or the notebook would move to another cell.
    event.preventDefault();
    event.stopPropagation();
    selection.select(target);
  }

  const label = "The run's tokens. The arrow keys move the selection.";
  return html(
    "div",
    { class: "wb-panels", tabindex: 0, role: "group", "aria-label": label, click, keydown },
    treePanel(payload, selection, cleanups),
    textPanel(payload, selection),
    stepPanel(payload, selection, detailOf),
    chartsPanel(payload, selection, cleanups),
  );
}

function render({ model, el }) {
  const payload = model.get("_payload");
  const cleanups = [];
  const root = html(
    "div",
    { class: "wb-inspector" },
    runHeader(payload),
    payload.rows.length ? tracePanels(model, payload, cleanups) : outputsPanel(payload),
    variablesPanel(payload),
    snapshotHider(model.get("snapshot_class")),
  );
  el.classList.add("wb-widget");
  el.append(root);
  return () => {
    cleanups.forEach((cleanup) => cleanup());
    root.remove();
  };
}

export default { render };
