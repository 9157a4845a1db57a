// The diff lab.
import { candidateTable } from "../candidates.js";
import { tokenLabel } from "../chips.js";
import { html, mountFrame, panel, refill, scrollWithin } from "../dom.js";
import { endingBadge } from "../endings.js";
import { count, funnelTable, table } from "../figures.js";
import { freezeWithoutKernel } from "../kernel.js";

function sideText({ pieces, split, prompt, reason }, common) {
  const part = (name, from, to) => html("span", { class: name }, pieces.slice(from, to).join(""));
  const first =
    common < pieces.length && html("mark", {}, tokenLabel({ label: pieces[common], split }));
  const shared = [part("wb-note", 0, Math.min(prompt, common)), part(null, prompt, common)];
  const rest = [first, part("wb-apart", common + 1), " ", endingBadge({ reason })];
  return html("div", { class: "wb-body wb-prose" }, shared, rest);
}

function sidePanel(model, side, index, common) {
  const change = (event) => {
    model.set("outputs", model.get("outputs").with(index, event.target.selectedIndex));
    model.save_changes();
  };
  const options = side.branches.map((name) => html("option", {}, name));
  const label = `The output of ${side.name}`;
  const choice = html("select", { class: "wb-input", "aria-label": label, change }, options);
  choice.selectedIndex = model.get("outputs")[index];
  const draw = html(
    "div",
    { class: "wb-diff-draw" },
    side.funnel.length > 0 && funnelTable(side.funnel),
    side.candidates.length > 0 && candidateTable(side.candidates),
  );
  return panel("side", side.name, options.length > 1 && choice, [sideText(side, common), draw]);
}

function settingsTable(settings) {
  const row = (cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html("td", { title: cell }, cell)),
    );
  const rows = table("wb-settings", ["setting", "A", "B"], settings.map(row));
  return settings.length > 0 && html("div", { class: "wb-body" }, rows);
}

function render({ model, el }) {
  const frame = mountFrame(el, "wb-diff");

  function draw() {
    const { cause, sentence, common, settings, sides } = model.get("_comparison");
    const shared = html("span", { class: "wb-facts" }, `tokens in common: ${count(common)}`);
    const panels = sides.map((side, index) => sidePanel(model, side, index, common));
    refill(
      frame,
      html("div", { class: "wb-header" }, html("b", {}, "Diff"), shared),
      html("div", { class: "wb-cause" }, cause && html("b", {}, cause), html("span", {}, sentence)),
      settingsTable(settings),
      html("div", { class: "wb-sides" }, panels),
    );
    requestAnimationFrame(() => {
      for (const mark of frame.querySelectorAll("mark")) scrollWithin(mark.parentNode, mark);
    });
  }

  model.on("change:_comparison", draw);
  draw();
  const unwatch = freezeWithoutKernel(model, frame);
  return () => {
    unwatch();
    model.off("change:_comparison", draw);
    frame.remove();
  };
}

export default { render };
