// Figures as text and as bars, and the tables that hold them.
import { html } from "./dom.js";

export function count(value) {
  return value.toLocaleString("en");
}

export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function percent(share) {
  if (share === 0 || share === 1) return `${100 * share}%`;
  if (share < 0.001) return "<0.1%";
  return share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`;
}

/** A bar with a figure on it. Its colour is the `--hue` of where it stands. */
export function meter(share, text = percent(share)) {
  const bar = html("i", { style: `width:${100 * share}%` });
  return html("span", { class: "wb-meter" }, bar, html("span", {}, text));
}

export function table(name, headings, rows) {
  const cells = headings.map((heading) => html("th", {}, heading));
  const head = html("thead", {}, html("tr", {}, cells));
  return html("table", { class: `wb-table ${name}` }, head, html("tbody", {}, rows));
}

/** Rows of a name, a value, and whether that has just changed. */
export function variableList(name, rows) {
  const row = ([key, value, changed]) => [
    html("span", {}, key),
    html(
      "span",
      { class: changed && "wb-changed", title: changed && "Changed in this step" },
      value,
    ),
  ];
  return html("div", { class: `wb-values wb-${name}` }, rows.map(row));
}

/** Levels of `{name, size, kept}`: the tokens that each left, and the probability that they had. */
export function funnelTable(levels) {
  const widest = Math.max(...levels.map((level) => level.size));
  const row = ({ name, size, kept }) =>
    html(
      "tr",
      {},
      html("td", { title: name }, name),
      html("td", {}, meter(Math.log1p(size) / Math.log1p(widest), count(size))),
      html("td", {}, kept !== null && meter(kept)),
    );
  return table("wb-funnel", ["funnel", "tokens left", "prob. kept"], levels.map(row));
}
