// The steering lab: a slider for the scale, the next token's odds, and the two texts.
import { tokenLabel } from "../chips.js";
import { html, mountFrame, panel, refill } from "../dom.js";
import { endingBadge } from "../endings.js";
import { percent, table } from "../figures.js";
import { axisEnd, barKeys } from "./bars.js";
import { Link } from "./link.js";
import { body, labHeader, legend, problemBox, showProblem } from "./parts.js";
import { knob } from "./stages.js";

function oddsTable(rows) {
  const end = axisEnd(rows.flatMap((row) => [row.plain, row.steered]));
  const bar = (name, share) => html("i", { class: name, style: `width:${(100 * share) / end}%` });
  const line = (row) =>
    html(
      "tr",
      {},
      html("td", { title: `token ${row.id}: ${row.label}` }, tokenLabel(row)),
      html("td", {}, html("div", {}, bar("wb-before", row.plain), bar("wb-after", row.steered))),
      html("td", {}, percent(row.plain)),
      html("td", {}, percent(row.steered)),
    );
  const axis = html("div", { class: "wb-axis" }, html("span", {}, "0"), `${100 * end}%`);
  return table("wb-bars", ["token", axis, "plain", "steered"], rows.map(line));
}

function text(context, { same, apart, reason }) {
  const own = html("span", { class: "wb-apart" }, apart);
  return [html("span", { class: "wb-note" }, context), same, own, " ", endingBadge({ reason })];
}

function render({ model, el }) {
  const header = labHeader("Steering lab", model.get("_scene").facts);
  const frame = mountFrame(el, "wb-lab wb-steering-lab", header);
  const link = new Link(model, frame);
  const scale = knob("Steering", "scale", (value) => link.edit("scale", { scale: value }));
  const [effect, problem, odds] = [legend(), problemBox(), body()];
  const texts = [0, 1].map(() => html("div", { class: "wb-body wb-prose" }));
  const keys = legend(barKeys("plain", "steered"));
  const sides = [
    panel("side", "Plain", null, texts[0]),
    panel("side", "Steered", legend("shaded from the first token that differs"), texts[1]),
  ];
  frame.append(
    panel(
      "scale",
      "Steering",
      effect,
      body(html("div", { class: "wb-knobs" }, scale.node), problem),
    ),
    html("div", { class: "wb-sides" }, sides),
    panel("likeliest", "The first token, before any stage", keys, odds),
  );

  return link.follow((scene, settled) => {
    const end = scene.maxScale;
    const step = 10 ** Math.floor(Math.log10(end / 20));
    if (settled) scale.draw({ value: scene.scale, low: -end, high: end, step });
    refill(effect, `moves ${scene.effect}`);
    showProblem(problem, scene.problem);
    refill(odds, oddsTable(scene.rows));
    for (const [index, box] of texts.entries())
      refill(box, text(scene.context, scene.texts[index]));
  });
}

export default { render };
