// Small parts that the labs share.
import { tokenLabel } from "../chips.js";
import { factList, html, refill } from "../dom.js";

export function labHeader(title, facts) {
  const busy = html("span", { class: "wb-busy wb-note" }, "Waiting for the kernel…");
  const shown = factList(facts.filter(Boolean));
  return html("header", { class: "wb-header" }, html("b", {}, title), shown, busy);
}

/** With `click`, the chip is a button. */
export function tokenChip({ id, label, split, control }, look = "wb-sampled", click = null) {
  const attributes = {
    class: `wb-chip ${look}${control ? " wb-control" : ""}`,
    title: `${control ? "control token" : "token"} ${id}`,
    "data-token": id,
    type: click && "button",
    click,
  };
  return html(click ? "button" : "span", attributes, tokenLabel({ label, split }));
}

export function chipRow(...chips) {
  return html("div", { class: "wb-chips" }, chips);
}

export function body(...children) {
  return html("div", { class: "wb-body" }, children);
}

export function legend(...children) {
  return html("div", { class: "wb-legend" }, children);
}

export function note(...words) {
  return html("div", { class: "wb-note" }, words);
}

export function problemBox() {
  return html("div", { class: "wb-error", role: "alert", hidden: true });
}

export function showProblem(box, problem) {
  box.hidden = !problem;
  refill(box, problem);
}

export function queryBox(placeholder, link) {
  const box = html("input", {
    class: "wb-input wb-query",
    placeholder,
    "aria-label": placeholder,
    title: "Spaces count. Write \\n, \\t or \\xNN for a byte, and #123 for an id.",
    spellcheck: "false",
    input: () => link.edit("query", { query: box.value.toWellFormed() }),
  });
  return box;
}

/** Setting even an equal value would move the caret, and forget what can be undone. */
export function setValue(input, value) {
  if (input.value !== value) input.value = value;
}
