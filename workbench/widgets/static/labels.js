// Labels that begin alike. Where room is short, what they share is cut, and not what differs.
import { html } from "./dom.js";

/** A shared start that is shorter takes no more room than its ellipsis would. */
const SHORTEST_CUT = 3;

/** The length of the start that all the labels have in common, in whole words. */
export function sharedLength([first, ...others]) {
  let length = 0;
  while (length < first.length && others.every((other) => other[length] === first[length]))
    length++;
  return /^.*(?:[\s/-]|(?=\())/s.exec(first.slice(0, length))?.[0].length ?? 0;
}

/** How much of its start a label shares with the most similar of the others. */
export function sharedWithAny(label, others) {
  return Math.max(0, ...others.map((other) => sharedLength([label, other])));
}

/** A label in parts that end at these lengths. The earlier a part, the sooner it is cut. */
export function cutLabel(label, ...lengths) {
  const cuts = lengths.filter((length) => length >= SHORTEST_CUT && length < label.length);
  const ends = [...new Set([0, ...cuts, label.length])];
  const parts = ends.slice(1).map((end, index) => html("span", {}, label.slice(ends[index], end)));
  return html("span", { class: "wb-cut" }, parts);
}
