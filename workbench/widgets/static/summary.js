// What is said of the selected run as a whole.
import { endingBadge } from "./chips.js";
import { colouringNames } from "./colours.js";
import { factList, html, panel, refill } from "./dom.js";

function colourChoice(view) {
  const change = () => {
    view.model.set("colour_by", select.value);
    view.model.save_changes();
  };
  const select = html("select", { class: "wb-input", change });
  let listed = "";
  const list = () => {
    const names = colouringNames(view.store.tokens);
    const option = (name) => html("option", { value: name }, name);
    // An open menu would close if its options were replaced.
    if (listed !== JSON.stringify(names)) refill(select, names.map(option));
    listed = JSON.stringify(names);
    select.value = view.colouring.name;
  };
  view.onColouring(list);
  list();
  return html("label", { class: "wb-colour-by" }, "colour by", select);
}

/** Fill an element from the selected run, now and whenever that is another. */
function following(view, element, draw) {
  let drawn = null;
  view.selection.watch(() => {
    const run = view.store.runs[view.selection.run];
    if (run !== drawn) refill(element, draw(run));
    drawn = run;
  });
  return element;
}

export function runHeader(view) {
  const { store } = view;
  const describe = ({ index, model, facts }) => {
    const which = store.runs.length > 1 ? [`run ${index + 1} of ${store.runs.length}`] : [];
    const name = html("b", { title: model }, model.split("/").filter(Boolean).at(-1));
    return [name, factList([...which, ...facts])];
  };
  const failure = ({ error }) =>
    error && html("div", { class: "wb-error wb-prose" }, html("b", {}, "The run failed: "), error);
  const caveat = ({ approximate }) =>
    approximate && html("div", { class: "wb-caveat" }, html("b", {}, "Approximate. "), approximate);
  const title = following(view, html("div", { class: "wb-title" }), describe);
  return [
    html("div", { class: "wb-header" }, title, store.size > 0 && colourChoice(view)),
    following(view, html("div"), (run) => [caveat(run), failure(run)]),
  ];
}

export function variablesPanel(view) {
  const pair = ([name, value]) => [html("b", {}, name), html("span", {}, value)];
  return following(view, html("div"), ({ variables }) => {
    const body = html("div", { class: "wb-body wb-prose" }, variables.map(pair));
    return variables.length > 0 && panel("variables", "Variables", null, body);
  });
}

/** What there is to show of a run that has no token records. */
export function outputsPanel({ store }) {
  const entry = ({ text, reason, branch, remark }) => {
    const badge = endingBadge(reason, remark ?? `branch ${branch}`);
    return html("div", { class: "wb-output wb-prose" }, text, " ", badge);
  };
  const reason = html("div", { class: "wb-legend" }, "No trace: the run had trace=False.");
  const body = html("div", { class: "wb-body" }, store.runs[0].ends.map(entry));
  return panel("outputs", "Outputs", reason, body);
}
