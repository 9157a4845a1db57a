// The sampler lab: puts its panels together, and fills them from each scene.
import { button, html, mountFrame, panel, refill } from "../dom.js";
import { barChart, barKeys, funnelLevels } from "./bars.js";
import { rankCurve } from "./curve.js";
import { Link } from "./link.js";
import { body, labHeader, legend, note, queryBox, setValue, tokenChip } from "./parts.js";
import { stageList } from "./stages.js";

function stagesPanel(link) {
  const stages = stageList(link);
  const menu = html("select", {
    class: "wb-input",
    "aria-label": "Add a stage",
    change: () => {
      link.act("add", { entry: menu.selectedIndex - 1 });
      menu.selectedIndex = 0;
    },
  });
  const empty = note("With no stages, the draw is from the model's own distribution.");
  const tools = legend(
    menu,
    button("Reset", () => link.act("reset")),
  );
  function draw(scene, settled) {
    stages.draw(scene, settled);
    empty.hidden = scene.stages.length > 0;
    const entries = ["Add a stage…", ...scene.menu];
    menu.append(...entries.slice(menu.length).map((name) => html("option", {}, name)));
  }
  return { node: panel("stages", "Stages", tools, body(stages.node, empty)), draw };
}

function render({ model, el }) {
  const header = labHeader("Sampler lab", model.get("_scene").facts);
  const frame = mountFrame(el, "wb-lab wb-sampler-lab", header);
  const link = new Link(model, frame);
  const stages = stagesPanel(link);
  const query = queryBox("Find a token", link);
  const [context, outcome] = [html("div", { class: "wb-prose" }), legend()];
  const [bars, remark, funnel, curve] = [html("div"), note(), body(), html("div")];
  const keys = legend(barKeys("model", "as drawn"), query);
  frame.append(
    panel("context", "This step", outcome, body(context)),
    html(
      "div",
      { class: "wb-columns" },
      html("div", {}, stages.node, panel("narrowing", "Funnel", legend("entropy in nats"), funnel)),
      html(
        "div",
        {},
        panel("likeliest", "Likeliest tokens", keys, body(remark, bars)),
        panel("curve", "All tokens", legend("probability by rank"), body(curve)),
      ),
    ),
  );

  const drawCurve = () => refill(curve, rankCurve(model.get("_scene"), curve.clientWidth || 500));
  const observer = new ResizeObserver(drawCurve);
  observer.observe(curve);
  const stop = link.follow((scene, settled) => {
    const { winner } = scene;
    const dead = html("b", { class: "wb-status", "data-status": "dead end" }, "✕ no token is left");
    stages.draw(scene, settled);
    if (settled) setValue(query, scene.query);
    refill(context, scene.context, winner && tokenChip(winner, "wb-chosen"));
    refill(outcome, winner ? "▸ the token that this seed draws" : dead);
    refill(bars, barChart(scene));
    refill(remark, scene.remark);
    refill(funnel, funnelLevels(scene));
    drawCurve();
  });
  return () => {
    observer.disconnect();
    stop();
  };
}

export default { render };
