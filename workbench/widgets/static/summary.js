// What is said of the selected run as a whole.
import { colouringNames } from "./colours.js";
import { button, factList, html, panel, refill } from "./dom.js";
import { endingBadge, remarkOn } from "./endings.js";
import { variableList } from "./figures.js";

const OPEN_OUTPUTS_SHOWN = 8;
const OPEN_CHARACTERS_SHOWN = 1600;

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

function exportButton(view) {
  async function save() {
    const link = html("a", { download: "run.html" });
    refill(control, "exporting…");
    try {
      const { page } = await view.ask({ kind: "export" });
      link.href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
      refill(control, "export");
    } catch (error) {
      refill(control, `export failed: ${error.message}`);
    }
  }
  const control = button("export", save, { title: "Download this view as one HTML file" });
  return control;
}

/** The Python that reaches a clicked branch, and that makes it again. */
function pythonLines({ python }) {
  const line = (words, code) => html("span", {}, `${words} `, html("code", {}, code));
  const lines = python && [
    python[0] && line("This run is", python[0]),
    line("To make it again:", python[1]),
  ];
  return python && html("div", { class: "wb-python" }, lines);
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

export function modelName(model) {
  return html("b", { title: model }, model.split("/").filter(Boolean).at(-1));
}

export function runHeader(view) {
  const { store } = view;
  const describe = ({ index, model, facts }) => {
    const which = store.runs.length > 1 ? [`run ${index + 1} of ${store.runs.length}`] : [];
    return [modelName(model), factList([...which, ...facts])];
  };
  const isDebugger = view.model.get("state"); // which has the whole traceback instead
  const failure = ({ error }) =>
    error &&
    !isDebugger &&
    html("div", { class: "wb-error wb-prose" }, html("b", {}, "The run failed: "), error);
  const caveat = ({ approximate }) =>
    approximate && html("div", { class: "wb-caveat" }, html("b", {}, "Approximate. "), approximate);
  const title = following(view, html("div", { class: "wb-title" }), describe);
  const tools = [store.size > 0 && colourChoice(view), view.ask && exportButton(view)];
  return [
    html("div", { class: "wb-header" }, title, html("div", { class: "wb-tools" }, tools)),
    following(view, html("div"), (run) => [pythonLines(run), caveat(run), failure(run)]),
  ];
}

export function variablesPanel(view) {
  return following(view, html("div"), ({ variables }) => {
    const body = html("div", { class: "wb-body" }, variableList("stored", variables));
    return variables.length > 0 && panel("variables", "Variables", null, body);
  });
}

/** What there is to show of a run that has no token records. */
export function outputsPanel(view) {
  const entry = (end) => {
    const badge = endingBadge(end, remarkOn(end) || `branch ${end.branch}`);
    return html("div", { class: "wb-output wb-prose" }, end.text, " ", badge);
  };
  const draw = ({ ends }) => {
    const open = ends.filter((end) => end.reason === "open").slice(0, OPEN_OUTPUTS_SHOWN);
    const newest = (end) => ({
      ...end,
      text: end.text.slice(-OPEN_CHARACTERS_SHOWN / open.length),
    });
    return (open.length ? open.map(newest) : ends).map(entry);
  };
  const reason = html("div", { class: "wb-legend" }, "No trace: the run had trace=False.");
  const body = following(view, html("div", { class: "wb-body" }), draw);
  return panel("outputs", "Outputs", reason, body);
}
