// A family's mark. Families differ in shape as well as in hue, and the hues suit either theme.
import { svg } from "../dom.js";

const SHAPES = [
  "M-3.4 0a3.4 3.4 0 1 0 6.8 0a3.4 3.4 0 1 0-6.8 0z",
  "M-3-3h6v6h-6z",
  "M0-4.2l4 7h-8z",
  "M0-4.2l4.2 4.2l-4.2 4.2l-4.2-4.2z",
  "M0 4.2l4-7h-8z",
];

export function shapeOf(family) {
  return SHAPES[family % SHAPES.length];
}

export function familyMark(family, colours) {
  const path = svg("path", { d: shapeOf(family), fill: colours[family] });
  return svg("svg", { class: "wb-mark", viewBox: "-5 -5 10 10", "aria-hidden": "true" }, path);
}
