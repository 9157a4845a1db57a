// A token as a chip, with its white space visible.
import { completed, completion, describeBytes, fraction } from "./characters.js";
import { html } from "./dom.js";

const WHITE_SPACE_SIGNS = new Map([
  [" ", "·"],
  ["\n", "↵"],
  ["\t", "→"],
]);
/** Such as the joiner inside an emoji, which has no shape by itself. */
const INVISIBLE = /^\p{Default_Ignorable_Code_Point}$/u;

function codePoint(label) {
  return `U+${label.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

export function visibleLabel(label) {
  if (!label) return html("span", { class: "wb-sign" }, "∅");
  if (INVISIBLE.test(label)) return html("span", { class: "wb-sign" }, codePoint(label));
  return label.split(/([ \n\t])/).map((part) => {
    const sign = WHITE_SPACE_SIGNS.get(part);
    return sign ? html("span", { class: "wb-sign" }, sign) : part;
  });
}

/** What `visibleLabel` shows, as a string. */
export function visibleText(label) {
  if (INVISIBLE.test(label)) return codePoint(label);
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
    const text = html("bdi", {}, visibleLabel(one.text));
    return html("span", look, text, one.length && html("sub", {}, fraction(one)));
  };
  return html("span", { title }, split.parts.map(part));
}

/** A node's label, with the character that its descendants by `childrenOf` make of it. */
export function spelling({ label, split }, node, childrenOf) {
  const own = split[node] && completed(split[node], completion(split, node, childrenOf));
  return { label: label[node], split: own };
}

export function tokenClasses(tokens, node) {
  const marks = [tokens.backtracked[node] && "backtracked", tokens.steering[node] && "steered"];
  return [tokens.kind[node], ...marks.filter(Boolean)].map((name) => `wb-${name}`).join(" ");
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
