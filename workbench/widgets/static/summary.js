// The parts that do not depend on the selection.
import { endingBadge } from "./chips.js";
import { factList, html, panel } from "./dom.js";

export function runHeader({ model, facts, error }) {
  return [
    html("div", { class: "wb-header" }, html("b", {}, model), factList(facts)),
    error && html("div", { class: "wb-error wb-prose" }, html("b", {}, "The run failed: "), error),
  ];
}

export function variablesPanel({ variables }) {
  if (!variables.length) return null;
  const pair = ([name, value]) => [html("b", {}, name), html("span", {}, value)];
  const body = html("div", { class: "wb-body wb-prose" }, variables.map(pair));
  return panel("variables", "Variables", null, body);
}

/** What there is to show of a run that has no token records. */
export function outputsPanel({ outputs, traced }) {
  const reason = traced ? "This run has no tokens." : "No trace: this run was made with trace=False.";
  const entry = (output) =>
    html("div", { class: "wb-output wb-prose" }, output.text, " ", endingBadge(output));
  const body = html("div", { class: "wb-body" }, outputs.map(entry));
  return panel("outputs", "Outputs", html("div", { class: "wb-legend" }, reason), body);
}
