// A token as a chip, with its white space visible.
import { html } from "./dom.js";

const WHITE_SPACE_SIGNS = new Map([[" ", "·"], ["\n", "↵"], ["\t", "→"]]);

export function visibleLabel(label) {
  if (!label) return html("span", { class: "wb-sign" }, "∅");
  return label.split(/([ \n\t])/).map((part) => {
    const sign = WHITE_SPACE_SIGNS.get(part);
    return sign ? html("span", { class: "wb-sign" }, sign) : part;
  });
}

export function chip(tokens, id) {
  const look = `wb-chip wb-${tokens.kind[id]}${tokens.backtracked[id] ? " wb-backtracked" : ""}`;
  return html("span", { class: look, "data-record": id }, visibleLabel(tokens.label[id]));
}

export function endingBadge({ branch, reason }) {
  return html("span", { class: "wb-ending", "data-reason": reason }, html("b", {}, reason), branch);
}
