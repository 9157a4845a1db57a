// Three charts on one axis of steps. Each series is one SVG path, however long the run.
import { button, html, panel, refill, setEnabled, svg } from "./dom.js";

const PLOT = { left: 54, right: 40, height: 44 };
const MIN_STEPS = 3;
const OVERFLOW_LABELS = 4;
const TALLEST_IN_MEDIANS = 3;

/** The horizontal axis. Tokens that were written in the same step share its width. */
class StepAxis {
  constructor(width, steps, tokens, path) {
    this.steps = steps;
    this.right = width - PLOT.right;
    this.unit = (this.right - PLOT.left) / Math.max(MIN_STEPS, steps.length);
    const byStep = new Map();
    for (const id of path.filter((id) => tokens.kind[id] !== "prompt")) {
      if (!byStep.has(tokens.step[id])) byStep.set(tokens.step[id], []);
      byStep.get(tokens.step[id]).push(id);
    }
    this.slots = [...byStep].flatMap(([step, ids]) =>
      ids.map((id, index) => ({ id, ...this.slot(step, index, ids.length) })),
    );
  }

  slot(step, index = 0, count = 1) {
    const width = this.unit / count;
    return { centre: PLOT.left + step * this.unit + (index + 0.5) * width, width };
  }

  nearestToken(x) {
    const distance = (slot) => Math.abs(slot.centre - x) - slot.width / 2;
    const nearer = (best, slot) => (distance(slot) < distance(best) ? slot : best);
    return this.slots.length ? this.slots.reduce(nearer).id : null;
  }

  labels(y) {
    const least = Math.max(1, 44 / this.unit);
    const power = 10 ** Math.floor(Math.log10(least));
    const stride = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= least);
    const steps = Array.from(
      { length: Math.ceil(this.steps.length / stride) },
      (_, i) => i * stride,
    );
    return [
      svg("text", { x: PLOT.left - 14, y, "text-anchor": "end" }, "step"),
      steps.map((step) =>
        svg("text", { x: this.slot(step).centre, y, "text-anchor": "middle" }, String(step)),
      ),
    ];
  }
}

/** A bar between two heights, as shares of the chart's. */
function barShape({ centre, width }, from, to) {
  const drawn = Math.min(28, width > 4 ? width * 0.76 : width);
  const [x, y] = [centre - drawn / 2, PLOT.height * (1 - from)];
  return `M${x},${y}h${drawn}V${PLOT.height * (1 - to)}h${-drawn}z`;
}

/** A triangle under the chart, which points at a step. */
function pointer({ centre }) {
  return `M${centre},${PLOT.height}l4,6h-8z`;
}

function series(name, shapes) {
  return svg("path", { class: `wb-series wb-series-${name}`, d: shapes.join("") });
}

function curve(name, slots, share) {
  const point = ({ id, centre }, index) =>
    `${index ? "L" : "M"}${centre},${PLOT.height * (1 - share(id))}h0`;
  return series(name, slots.map(point));
}

function knownSlots(axis, column) {
  return axis.slots.filter(({ id }) => column[id] !== null);
}

function largest(values, least) {
  return values.reduce((most, value) => Math.max(most, value), least);
}

function logprobChart(axis, { tokens }) {
  const [scored, drawn] = [knownSlots(axis, tokens.logprob), knownSlots(axis, tokens.entropy)];
  const nats = scored.map(({ id }) => Math.max(-tokens.logprob[id], tokens.entropy[id]));
  const top = Math.ceil(largest(nats, 1));
  const bar = (slot) => barShape(slot, 0, Math.max(0.02, -tokens.logprob[slot.id] / top));
  const kindOf = ({ id }) =>
    ["forced", "taken", "chosen"].includes(tokens.kind[id]) ? tokens.kind[id] : "drawn";
  const kinds = [...new Set(scored.map(kindOf))];
  return {
    title: "−logprob, nats",
    keys: [...kinds, "entropy"],
    range: ["0", String(top)],
    marks: [
      kinds.map((kind) => series(kind, scored.filter((slot) => kindOf(slot) === kind).map(bar))),
      curve("entropy", drawn, (id) => tokens.entropy[id] / top),
    ],
  };
}

/**
 * Nothing, if no token was masked or forced. A forced token has a probability kept, and no bar.
 * Forced tokens alone get no chart either, since it would only repeat their logprobs.
 */
function maskChart(axis, { tokens }) {
  const top = largest(tokens.vocabSize, 2);
  const height = ({ id }) => Math.max(0.03, Math.log(tokens.maskSize[id]) / Math.log(top));
  const [slots, weighed] = [knownSlots(axis, tokens.maskSize), knownSlots(axis, tokens.maskKept)];
  const bars = (test) => slots.filter(test).map((slot) => barShape(slot, 0, height(slot)));
  const narrows = ({ id }) =>
    tokens.maskSize[id] !== tokens.vocabSize[id] || tokens.maskKept[id] < 1;
  if (!slots.length || !weighed.some(narrows)) return null;
  return {
    title: "mask size, log scale",
    keys: ["probability kept"],
    range: ["1", top.toLocaleString("en")],
    rightRange: ["0%", "100%"],
    marks: [
      series(
        "widest",
        bars(({ id }) => tokens.maskSize[id] === tokens.vocabSize[id]),
      ),
      series(
        "narrowed",
        bars(({ id }) => tokens.maskSize[id] < tokens.vocabSize[id]),
      ),
      curve("probability", weighed, (id) => tokens.maskKept[id]),
    ],
  };
}

/** The true figures of the tallest bars that were cut short, as many as have room. */
function overflowLabels(axis, overflows) {
  const placed = [];
  for (const { slot, wall } of overflows.sort((one, other) => other.wall - one.wall)) {
    const x = Math.min(slot.centre + Math.min(14, slot.width / 2) + 3, axis.right - 20);
    if (placed.every((label) => Math.abs(label.x - x) > 66)) placed.push({ x, wall });
  }
  return placed.slice(0, OVERFLOW_LABELS).map(({ x, wall }) => {
    const figure = `${Number(wall.toPrecision(3)).toLocaleString("en")} ms`;
    return svg("text", { class: "wb-overflow", x, y: 11 }, figure);
  });
}

/**
 * The axis ends at a round number above the usual steps, and below outliers like a prefill.
 * Steps with no pass do not count: with guesses they are the most, and would cut every pass short.
 */
function latencyCeiling(steps, phases) {
  const passes = steps.filter(({ times }) => times[phases.indexOf("forward")] > 0);
  const walls = (passes.length ? passes : steps).map(({ times }) =>
    times.reduce((sum, time) => sum + time),
  );
  const median = walls.toSorted((one, other) => one - other)[(walls.length - 1) >> 1];
  const usual = walls.filter((wall) => wall <= TALLEST_IN_MEDIANS * median);
  const tallest = largest(usual, 0) * 1.3;
  if (!tallest) return 1;
  const unit = 10 ** Math.floor(Math.log10(tallest)) / 2;
  return Number((Math.ceil(tallest / unit) * unit).toPrecision(3));
}

/** A step is timed in the run that first took it, since a replay of it runs no model. */
function stepsAlong({ tokens, runs }, { path, run }) {
  const steps = runs[run].steps.slice(0, (tokens.step[path.at(-1)] ?? Infinity) + 1);
  for (const node of path.toReversed()) {
    const [step, first] = [tokens.step[node], runs[tokens.run[node]]];
    if (tokens.kind[node] !== "prompt" && first.steps[step]) steps[step] = first.steps[step];
  }
  return steps;
}

function latencyChart(axis, { runs: [{ phases }] }) {
  const { steps } = axis;
  const ceiling = latencyCeiling(steps, phases);
  const shapes = phases.map(() => []);
  const [overflows, visible] = [[], new Set()];
  steps.forEach(({ times }, step) => {
    const slot = axis.slot(step);
    const wall = times.reduce((sum, time) => sum + time);
    // A bar past the ceiling keeps its proportions, and is drawn with a break.
    if (wall > ceiling) overflows.push({ slot, wall });
    const full = Math.max(wall, ceiling);
    let below = 0;
    times.forEach((time, phase) => {
      shapes[phase].push(barShape(slot, below / full, (below + time) / full));
      below += time;
      if (time > full / PLOT.height) visible.add(phase);
    });
  });
  const preempted = steps.flatMap((one, step) => (one.preempted ? [axis.slot(step)] : []));
  return {
    title: "latency, ms",
    keys: [
      ...phases.filter((_, index) => visible.has(index)),
      ...(preempted.length ? ["preempted"] : []),
    ],
    range: ["0", ceiling.toLocaleString("en")],
    marks: [
      phases.map((phase, index) => series(phase, shapes[index])),
      series(
        "break",
        overflows.map(({ slot }) => barShape(slot, 0.8, 0.86)),
      ),
      series("preempted", preempted.map(pointer)),
    ],
    labels: overflowLabels(axis, overflows),
  };
}

/** The marks are stretched to the height that there is room for, and the labels are not. */
function chartBand({ title, keys, range, rightRange = [], marks, labels }, width, axis) {
  const key = (name) => html("span", {}, html("i", { class: `wb-key wb-series-${name}` }), name);
  const edge = (end, y) => [
    svg("line", { class: "wb-grid", x1: PLOT.left, x2: axis.right, y1: y, y2: y }),
    svg("text", { x: PLOT.left - 6, y, dy: 4, "text-anchor": "end" }, range[end]),
    svg("text", { x: axis.right + 5, y, dy: 4 }, rightRange[end]),
  ];
  const stretched = { viewBox: `0 0 ${width} ${PLOT.height}`, preserveAspectRatio: "none" };
  const cursor = svg("rect", { class: "wb-cursor", height: "100%" });
  const plot = svg(
    "svg",
    {},
    cursor,
    edge(0, "100%"),
    edge(1, 0),
    svg("svg", stretched, marks),
    labels,
  );
  return [
    html("div", { class: "wb-caption" }, html("b", {}, title), keys.map(key)),
    html("div", { class: "wb-band" }, plot),
  ];
}

export function chartsPanel(view) {
  const { store, selection } = view;
  const title = "Go to the token where a mask or forcing cost most probability, then the next";
  const jump = button("costliest mask (M)", () => selection.jumpToCostliest(), { title });
  const box = html("div", { class: "wb-plots" });
  let [axis, drawnFor] = [null, 0];

  function moveCursor() {
    const slot = axis?.slots.find(({ id }) => id === selection.node);
    const width = slot ? Math.min(40, Math.max(3, slot.width)) : 0;
    for (const cursor of box.querySelectorAll(".wb-cursor")) {
      cursor.setAttribute("x", slot ? slot.centre - width / 2 : 0);
      cursor.setAttribute("width", width);
    }
  }

  function draw() {
    drawnFor = box.clientWidth;
    if (drawnFor <= PLOT.left + PLOT.right) return;
    setEnabled(jump, selection.costliest.length > 0);
    axis = new StepAxis(drawnFor, stepsAlong(store, selection), store.tokens, selection.path);
    const charts = [logprobChart, maskChart, latencyChart].map((chart) => chart(axis, store));
    const bands = charts.filter(Boolean).map((chart) => chartBand(chart, drawnFor, axis));
    refill(box, bands, svg("svg", { class: "wb-steps" }, axis.labels(12)));
    moveCursor();
  }

  box.addEventListener("click", (event) => {
    selection.select(axis?.nearestToken(event.clientX - box.getBoundingClientRect().left));
  });
  view.onResize(box, () => box.clientWidth !== drawnFor && draw());
  selection.watch((pathChanged) => (pathChanged ? draw() : moveCursor()));
  return panel("charts", "By step", html("div", { class: "wb-tools" }, jump), box);
}
