// The debugger's buttons, breakpoint and status.
import { button, html, refill, setEnabled } from "./dom.js";
import { variableList } from "./figures.js";

function traceback({ text, frames, variables }) {
  const frame = ([place, source]) => [
    html("div", { class: "wb-note" }, place),
    html("code", {}, source),
  ];
  const locals = variables.length > 0 && variableList("locals", variables);
  return html(
    "div",
    { class: "wb-error wb-traceback" },
    html("b", {}, text),
    frames.map(frame),
    locals,
  );
}

export function debuggerControls(view) {
  const { model } = view;
  const command = (name) => () => view.ask({ kind: "command", name });
  const buttons = {
    back: button("← Step back", command("back"), { title: "Undo the last round (B)" }),
    step: button("Step →", command("step"), { title: "Take one round (N)" }),
    run: button("Run", command("run"), { title: "Run to the breakpoint or the end" }),
    pause: button("Pause", command("pause")),
    stop: button("Stop", command("stop"), { title: "End the run with what it has" }),
  };
  Object.assign(view.keys, { b: () => buttons.back.click(), n: () => buttons.step.click() });
  const status = html("div", { class: "wb-status", role: "status" });
  const notices = html("div", { role: "status" });

  async function change() {
    try {
      await view.ask({ kind: "breakpoint", text: input.value });
      input.removeAttribute("aria-invalid");
      showStatus();
    } catch (error) {
      input.setAttribute("aria-invalid", "true");
      showStatus(error.message);
    }
  }

  // JupyterLab takes Enter for itself, so it does not count as a change.
  const keydown = (event) => event.key === "Enter" && change();
  const input = html("input", { class: "wb-input", spellcheck: "false", change, keydown });

  function showCondition() {
    const { text, function: name } = model.get("_condition");
    input.value = text ?? "";
    input.removeAttribute("aria-invalid");
    input.placeholder = name ? `the function ${name}` : "such as: step.entropy > 3";
  }

  function showStatus(problem = null) {
    const [state, edited] = [model.get("state"), model.get("_edited")];
    const { text, notice, failure, position } = model.get("_status");
    const running = state === "running";
    const step = state === "paused" || edited.length > 0;
    const run = step && !input.hasAttribute("aria-invalid");
    const enabled = {
      back: !running && position > 0,
      step,
      run,
      pause: running,
      stop: state !== "ended",
    };
    for (const [name, one] of Object.entries(buttons)) setEnabled(one, enabled[name]);
    const words = html("span", { class: problem ? "wb-failed" : "wb-note" }, problem ?? text);
    refill(status, html("b", { "data-state": state }, state), words);
    const pending = `New code for ${edited.join(", ")}. Step or Run replays it up to the selected token, and goes on.`;
    const caveat = edited.length > 0 ? pending : notice;
    refill(
      notices,
      caveat && html("div", { class: "wb-caveat" }, caveat),
      failure && traceback(failure),
    );
  }

  view.on("_condition", showCondition);
  for (const trait of ["state", "_status", "_edited"]) view.on(trait, () => showStatus());
  showCondition();
  showStatus();
  const condition = html("label", {}, "break if", input);
  const tools = html("div", { class: "wb-tools" }, Object.values(buttons));
  return [html("div", { class: "wb-controls" }, tools, condition, status), notices];
}
