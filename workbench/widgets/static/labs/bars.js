// The sampler lab's tables: each token's probability before and after, and the funnel.
import { tokenLabel } from "../chips.js";
import { html } from "../dom.js";
import { count, meter, percent, table } from "../figures.js";
import { stageBadge } from "./stages.js";

/** Level 0 is the model, level 1 the mask, and the stages follow. */
function levelName(levels, index) {
  return [index > 1 && stageBadge(index - 1), levels[index].name];
}

function fate(levels, level) {
  const words = ["impossible", "masked"][level] ?? ["removed by ", levelName(levels, level)];
  return html("span", { class: "wb-fate" }, words);
}

/** The probability at the end of an axis. It moves in steps, so as not to slide with a slider. */
export function axisEnd(shares) {
  return [0.1, 0.25, 0.5].find((end) => Math.max(...shares) <= end) ?? 1;
}

/** The legend of the outlined bars and of the filled ones. */
export function barKeys(before, after) {
  const key = (name, words) => html("span", { class: "wb-key" }, html("i", { class: name }), words);
  return [key("wb-before", before), key("wb-after", after)];
}

export function barChart({ bars: { rows, rest }, levels, winner }) {
  const all = rest.count > 0 ? [...rows, rest] : rows;
  const scale = axisEnd(all.flatMap((row) => [row.model, row.drawn]));
  const bar = (name, share) => html("i", { class: name, style: `width:${(100 * share) / scale}%` });
  const line = (attributes, name, { model, drawn }, remark) =>
    html(
      "tr",
      attributes,
      html("td", { title: attributes.title }, name),
      html(
        "td",
        {},
        html("div", {}, bar("wb-before", model), drawn > 0 && bar("wb-after", drawn), remark),
      ),
      html("td", {}, percent(model)),
      html("td", {}, drawn > 0 ? percent(drawn) : "–"),
    );
  const tokenLine = (row) => {
    const lost = row.removed_at !== null;
    const looks = [
      lost && "wb-removed",
      row.id === winner?.id && "wb-winner",
      row.asked && "wb-asked",
    ];
    const attributes = {
      class: looks.filter(Boolean).join(" "),
      title: `token ${row.id}: ${row.label}`,
    };
    return line(attributes, tokenLabel(row), row, lost && fate(levels, row.removed_at));
  };
  const restLook = { class: rest.drawn > 0 ? "wb-rest" : "wb-rest wb-removed" };
  const axis = html("div", { class: "wb-axis" }, html("span", {}, "0"), `${100 * scale}%`);
  return table(
    "wb-bars",
    ["token", axis, "model", "drawn"],
    [rows.map(tokenLine), rest.count > 0 && line(restLook, `${count(rest.count)} more`, rest)],
  );
}

export function funnelLevels({ levels, masked }) {
  const widest = Math.log1p(Math.max(...levels.map((level) => level.size)));
  const row = ({ name, size, kept, entropy }, index) =>
    (index !== 1 || masked) &&
    html(
      "tr",
      {},
      html("td", { title: name }, levelName(levels, index)),
      html("td", {}, meter(Math.log1p(size) / widest, count(size))),
      html("td", {}, kept !== null && meter(kept)),
      html("td", {}, entropy?.toFixed(2) ?? "–"),
    );
  return table("wb-levels", ["after", "tokens left", "prob. kept", "entropy"], levels.map(row));
}
