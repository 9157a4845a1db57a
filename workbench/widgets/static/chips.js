// A token as a chip, with its white space visible.
import { completed, completion, describeBytes, fraction } from "./characters.js";
import { html } from "./dom.js";

const WHITE_SPACE_SIGNS = new Map([
  [" ", "·"],
  ["\n", "↵"],
  ["\t", "→"],
]);

export function visibleLabel(label) {
  if (!label) return html("span", { class: "wb-sign" }, "∅");
  return label.split(/([ \n\t])/).map((part) => {
    const sign = WHITE_SPACE_SIGNS.get(part);
    return sign ? html("span", { class: "wb-sign" }, sign) : part;
  });
}

/** What `visibleLabel` shows, as a string. */
export function visibleText(label) {
  return label.replace(/[ \n\t]/g, (space) => WHITE_SPACE_SIGNS.get(space)) || "∅";
}

export function oneLine(text) {
  return text.replaceAll("\n", "↵").replaceAll("\t", "→");
}

/** A token's label; or if it has a `split`, its characters, with the bytes in their tooltip. */
export function tokenLabel({ label, split }, title = split && describeBytes(split)) {
  if (!split) return visibleLabel(label);
  const part = (one) => {
    const look = { class: one.length && `wb-partial${one.open ? " wb-unknown" : ""}` };
    return html("span", look, visibleLabel(one.text), one.length && html("sub", {}, fraction(one)));
  };
  return html("span", { title }, split.parts.map(part));
}

/** A node's label, with the character that its descendants by `childrenOf` make of it. */
export function spelling({ label, split }, node, childrenOf) {
  const own = split[node] && completed(split[node], completion(split, node, childrenOf));
  return { label: label[node], split: own };
}

export function tokenClasses(tokens, node) {
  return `wb-${tokens.kind[node]}${tokens.backtracked[node] ? " wb-backtracked" : ""}`;
}

export function chip(tokens, node, spelled, { title, ...attributes } = {}) {
  const look = { class: `wb-chip ${tokenClasses(tokens, node)}`, "data-node": node };
  const lines = [title, spelled.split && describeBytes(spelled.split)].filter(Boolean);
  return html(
    "span",
    { ...look, ...attributes, title: lines.join("\n") },
    spelled.split ? tokenLabel(spelled, null) : visibleText(spelled.label),
  );
}
