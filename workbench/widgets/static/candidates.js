// The table of a step's candidates.
import { tokenLabel, visibleLabel } from "./chips.js";
import { html } from "./dom.js";
import { meter, table } from "./figures.js";

/** A row's cell that does something. With no `click`, it is plain text. */
function action(label, click, title) {
  if (!click) return label;
  // The second click of a double click would land on whatever the first has put here.
  const once = (event) => event.detail > 1 || click();
  return html("button", { class: "wb-link", type: "button", click: once, title }, label);
}

function candidateRow(candidate, { ask, branch }) {
  const { label, chosen, probabilities, fate } = candidate;
  const survived = { masked: 1, removed: 2 }[fate] ?? 3;
  const why = ask && (() => ask(candidate));
  const branches = branch && !chosen && fate !== "masked";
  const name = branches
    ? action(tokenLabel(candidate), () => branch(candidate), "Branch from here with this token")
    : action(tokenLabel(candidate), why, label);
  const look = [chosen && "wb-taken", fate && "wb-lost", branches && "wb-branches"];
  return html(
    "tr",
    { class: look.filter(Boolean).join(" ") },
    html("td", {}, name),
    probabilities.slice(0, survived).map((share) => html("td", {}, meter(share))),
    fate &&
      html(
        "td",
        { class: "wb-fate", colspan: 3 - survived },
        action([fate, why && html("span", { class: "wb-why-hint" }, ": why?")], why),
      ),
  );
}

/** `ask(candidate)` and `branch(candidate)` are what clicks do, where they are given. */
export function candidateTable(candidates, handlers = {}) {
  const columns = ["model", "after mask", "as drawn"].slice(0, candidates[0].probabilities.length);
  const rows = candidates.map((candidate) => candidateRow(candidate, handlers));
  return table("wb-candidates", ["candidate", ...columns], rows);
}

export function optionTable(options, branch) {
  const row = ({ option, label, score, chosen }) => {
    const click = branch && !chosen && (() => branch(option));
    const name = action(visibleLabel(label), click, "Branch from here with this option");
    const look = chosen ? "wb-taken" : click && "wb-branches";
    return html("tr", { class: look }, html("td", {}, name), html("td", {}, score));
  };
  return table("wb-candidates wb-options", ["option", "score"], options.map(row));
}
