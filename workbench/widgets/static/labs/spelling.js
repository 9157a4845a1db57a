// A text in three rows that line up: its characters, their bytes, and the tokens that hold those.
import { visibleLabel } from "../chips.js";
import { html } from "../dom.js";
import { counted } from "../figures.js";
import { chipRow, note } from "./parts.js";

function tokenCard({ id, label, control, place, span }, { split, tailFrom }) {
  const looks = [
    "wb-card",
    place % 2 && "wb-odd",
    control && "wb-control",
    split && "wb-split",
    place >= tailFrom && "wb-tail",
  ];
  return html(
    "div",
    { class: looks.filter(Boolean).join(" "), style: `grid-column:${span[0] + 1}/${span[1] + 1}` },
    html("span", {}, visibleLabel(label)),
    html("small", {}, String(id)),
  );
}

function group({ characters, tokens }, tailFrom) {
  const cell = (name, { change }, style, content) =>
    html("span", { class: name, "data-change": change, style }, content);
  // A group has several tokens only if they share a character.
  const cards = tokens.map((token) => tokenCard(token, { split: tokens.length > 1, tailFrom }));
  return html(
    "div",
    { class: "wb-group" },
    characters.map((char) =>
      cell("wb-char", char, `grid-column:span ${char.bytes.length}`, visibleLabel(char.label)),
    ),
    characters.map((char) => char.bytes.map((byte) => cell("wb-byte", char, null, byte))),
    cards.length ? cards : html("div", { class: "wb-card wb-dropped" }, "no token"),
  );
}

function changeList(name, words, parts) {
  const chip = (part) => html("span", { class: "wb-chip wb-sampled" }, visibleLabel(part));
  return parts.length > 0 && html("div", { class: name }, chipRow(words, parts.map(chip)));
}

export function spellingRows({ groups, hidden, tail_from, dropped, added }) {
  if (groups.length === 0) return note("Type some text above.");
  return [
    html(
      "div",
      { class: "wb-groups" },
      groups.map((own) => group(own, tail_from)),
      hidden > 0 && note(`and ${counted(hidden, "more token")}`),
    ),
    changeList(
      "wb-error wb-drops",
      "The tokenizer drops this, so the model never sees it:",
      dropped,
    ),
    changeList("wb-adds", "The tokenizer adds:", added),
  ];
}

export function spellingLegend() {
  const key = (look, words) => html("span", { class: `wb-card ${look}` }, words);
  return html(
    "div",
    { class: "wb-legend" },
    key("wb-split", "splits a character"),
    key("wb-control", "control token"),
    key("wb-tail", "healing takes it back"),
  );
}
