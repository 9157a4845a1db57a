// The sampler lab's stages. A card lasts as long as its stage, so that a drag is never cut short.
import { button, html, refill, setEnabled } from "../dom.js";
import { problemBox, showProblem } from "./parts.js";

/** Stage `number` has one colour everywhere, and its number beside it for those who see none. */
export function stageHue(number) {
  return `--hue:var(--wb-${["green", "orange", "purple", "red"][(number - 1) % 4]})`;
}

export function stageBadge(number) {
  return html("b", { class: "wb-badge", style: stageHue(number) }, String(number));
}

/** A slider and a box for one number of `owner`'s. `turned` is given each new value. */
export function knob(owner, field, turned) {
  function input({ target }) {
    if (!Number.isFinite(target.valueAsNumber)) return;
    (target === slider ? box : slider).value = target.value;
    turned(target.valueAsNumber);
  }
  const name = `${owner} ${field}`;
  const slider = html("input", { type: "range", "aria-label": name, input });
  const box = html("input", {
    type: "number",
    class: "wb-input",
    "aria-label": `${name}, exactly`,
    input,
  });
  function draw({ value, low, high, step }) {
    Object.assign(slider, { min: low, max: high, step, value });
    box.step = step;
    // On the way to 0.05, a box holds "0.0", which must not become "0".
    if (document.activeElement !== box) box.value = value;
    box.onblur = () => {
      if (box.value === "") box.value = value;
    };
  }
  const label = html("span", { title: field }, field);
  return { node: html("div", { class: "wb-knob" }, label, slider, box), draw };
}

/** Pointer events, since JupyterLab takes the browser's own drag and drop for moving cells. */
function draggable(grip, card, moved) {
  grip.addEventListener("pointerdown", (down) => {
    down.preventDefault();
    grip.setPointerCapture(down.pointerId);
    const cards = [...card.parentNode.children];
    const boxes = cards.map((own) => own.getBoundingClientRect());
    const from = cards.indexOf(card);
    let to = from;
    card.classList.add("wb-dragged");
    grip.onpointermove = ({ clientY }) => {
      to = Math.max(
        0,
        boxes.findLastIndex((box) => box.top <= clientY),
      );
      card.style.translate = `0 ${clientY - down.clientY}px`;
      cards.forEach((own, place) => {
        own.dataset.drop = place !== to || to === from ? "" : to < from ? "above" : "below";
      });
    };
    grip.onpointerup = () => to !== from && moved(to - from);
    grip.onlostpointercapture = () => {
      grip.onpointermove = grip.onpointerup = null;
      card.classList.remove("wb-dragged");
      card.style.translate = "";
      for (const own of cards) own.dataset.drop = "";
    };
  });
}

function stageCard(stage, link) {
  const slot = stage.id;
  const move = (by) => link.act("move", { slot, by });
  const tool = (sign, words, click) =>
    button(sign, click, { title: words, "aria-label": `${words}: ${stage.name}` });
  const up = tool("↑", "Move up", () => move(-1));
  const down = tool("↓", "Move down", () => move(1));
  const remove = tool("✕", "Remove", () => link.act("remove", { slot }));
  const on = html("input", {
    type: "checkbox",
    change: () => link.act("switch", { slot, on: on.checked }),
  });
  const [badge, problem] = [html("span"), problemBox()];
  const grip = html("span", { class: "wb-grip", title: "Drag to reorder" }, html("i"), badge);
  const name = html("label", { title: stage.name }, on, html("b", {}, stage.name));
  const turn = (field) => (value) =>
    link.edit("turn", { slot: stage.id, field, value }, `turn ${stage.id} ${field}`);
  const knobs = stage.knobs.map(({ field }) => knob(stage.name, field, turn(field)));
  const node = html(
    "div",
    { class: "wb-stage" },
    html("div", { class: "wb-stage-head" }, grip, name, up, down, remove),
    html(
      "div",
      { class: "wb-knobs" },
      knobs.map((own) => own.node),
    ),
    problem,
  );
  draggable(grip, node, move);

  function draw(now, { number, first, last, failure, settled }) {
    node.classList.toggle("wb-off", !now.on);
    refill(badge, now.on ? stageBadge(number) : html("b", { class: "wb-badge" }, "–"));
    setEnabled(up, !first);
    setEnabled(down, !last);
    showProblem(problem, now.problem ?? failure);
    if (!settled) return;
    on.checked = now.on;
    for (const [index, own] of knobs.entries()) own.draw(now.knobs[index]);
  }
  return { node, draw };
}

export function stageList(link) {
  const node = html("div", { class: "wb-stage-list" });
  let cards = new Map();
  function draw({ stages, failure }, settled) {
    const known = cards;
    cards = new Map(stages.map((own) => [own.id, known.get(own.id) ?? stageCard(own, link)]));
    let number = 0;
    for (const [place, stage] of stages.entries()) {
      cards.get(stage.id).draw(stage, {
        number: stage.on ? ++number : null,
        first: place === 0,
        last: place === stages.length - 1,
        failure: failure?.slot === stage.id && `${failure.problem}. The charts stop before it.`,
        settled: settled || !known.has(stage.id),
      });
    }
    if (String([...cards.keys()]) === String([...known.keys()])) return;
    const focused = document.activeElement;
    node.replaceChildren(...[...cards.values()].map((card) => card.node));
    if (node.contains(focused)) focused.focus({ preventScroll: true });
  }
  return { node, draw };
}
