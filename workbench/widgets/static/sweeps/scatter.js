// The scatter. Points go on a canvas, which takes tens of thousands. What follows the theme is SVG.
import { button, html, panel, refill, svg } from "../dom.js";
import { count } from "../figures.js";
import { Axis } from "./axis.js";
import { formatNumber } from "./cells.js";
import { familyMark, shapeOf } from "./marks.js";

const MARGIN = { left: 58, right: 16, top: 8, bottom: 22 };
const REACH = 12;
const STAMP = 12;
const ABSENT = "A value is missing, infinite, or not above zero on a logarithmic axis.";

/** A mark drawn once, since copying it is much quicker than filling its path again. */
function stamp(family, colour, scale, ratio) {
  const side = Math.ceil(STAMP * ratio);
  const canvas = html("canvas", { width: side, height: side });
  const pen = canvas.getContext("2d");
  pen.setTransform(scale * ratio, 0, 0, scale * ratio, side / 2, side / 2);
  pen.fillStyle = colour;
  pen.fill(new Path2D(shapeOf(family)));
  return canvas;
}

function gcd(a, b) {
  return b === 0 ? a : gcd(b, a % b);
}

/** The rows in a scattered order, or the last strategy would cover all the others. */
function interleave(rows) {
  let stride = Math.round(0.618 * rows.length);
  while (gcd(stride, rows.length) > 1) stride++;
  return rows.map((_, i) => rows[(i * stride) % rows.length]);
}

export class Scatter {
  #canvas = html("canvas");
  #grid = svg("svg", { "aria-hidden": "true" });
  #rings = svg("svg", { "aria-hidden": "true" });
  #tip = html("div", { class: "wb-tip", hidden: true });
  #absent = html("span", { class: "wb-absent", title: ABSENT });
  #log = { x: false, y: false };
  #jitter = true;
  #choices = {};
  #shown = [];
  #hovered = null;

  /** `view` has the `cells`, the `state`, and the actions `select` and `setAxis`. */
  constructor(view) {
    this.view = view;
    const click = (event) => {
      const row = this.#nearest(event);
      if (row !== null) view.select(row);
    };
    const pointermove = (event) => this.#hover(this.#nearest(event));
    const pointerleave = () => this.#hover(null);
    const attributes = { class: "wb-plot", role: "img", click, pointermove, pointerleave };
    this.plot = html("div", attributes, this.#grid, this.#canvas, this.#rings, this.#tip);
    const keys = view.cells.family.labels.map((name, family) =>
      html("span", { title: name }, familyMark(family, view.colours), name),
    );
    const jitter = this.#toggle("jitter", "Spread out points that share a value", true, (on) => {
      this.#jitter = on;
    });
    const tools = html("div", { class: "wb-tools" }, this.#picker("y"), this.#picker("x"), jitter);
    const legend = html("div", { class: "wb-legend" }, keys, this.#absent);
    this.element = panel("scatter", "Cells", tools, [this.plot, legend]);
  }

  #toggle(label, title, on, set) {
    const click = () => {
      on = !on;
      node.ariaPressed = String(on);
      set(on);
      this.draw();
    };
    const node = button(label, click, { title, "aria-pressed": String(on) });
    return node;
  }

  #picker(axis) {
    const names = [...this.view.cells.numbers.keys()];
    const change = (event) => this.view.setAxis(axis, names[event.target.selectedIndex]);
    const options = names.map((name) => html("option", { value: name }, name));
    const attributes = { class: "wb-input", "aria-label": `${axis} axis`, change };
    this.#choices[axis] = html("select", attributes, options);
    const log = this.#toggle("log", `A logarithmic ${axis} axis`, false, (on) => {
      this.#log[axis] = on;
    });
    return html("span", { class: "wb-picker" }, axis, this.#choices[axis], log);
  }

  draw() {
    const { cells, state } = this.view;
    const [x, y] = ["x", "y"].map((axis, salt) => {
      this.#choices[axis].value = state[axis];
      const options = { log: this.#log[axis], jitter: this.#jitter, salt };
      return new Axis(cells.numbers.get(state[axis]), options);
    });
    const { clientWidth: width, clientHeight: height } = this.plot;
    if (width === 0) return; // hidden, and drawn again when it is shown
    const across = (share) => MARGIN.left + share * (width - MARGIN.left - MARGIN.right);
    const up = (share) => height - MARGIN.bottom - share * (height - MARGIN.top - MARGIN.bottom);
    this.xs = Float32Array.from(cells.all, (row) => across(x.share(row)));
    this.ys = Float32Array.from(cells.all, (row) => up(y.share(row)));
    this.#shown = state.rows.filter((row) => Number.isFinite(this.xs[row] + this.ys[row]));
    const absent = state.rows.length - this.#shown.length;
    refill(this.#absent, absent > 0 && `${count(absent)} not plotted`);
    this.plot.ariaLabel = `${state.y} against ${state.x}. The table has the same cells.`;

    const columns = x.ticks(Math.max(3, width / 80)).map(([value, share]) => {
      const at = across(share);
      const label = svg("text", { x: at, y: height - 7, class: "wb-across" }, formatNumber(value));
      return [svg("path", { d: `M${at} ${up(0)}V${up(1)}` }), label];
    });
    const lines = y.ticks(6).map(([value, share]) => {
      const label = svg("text", { x: MARGIN.left - 6, y: up(share) + 3.5 }, formatNumber(value));
      return [svg("path", { d: `M${across(0)} ${up(share)}H${across(1)}` }), label];
    });
    const spines = `M${across(0)} ${up(1)}V${up(0)}H${across(1)}`;
    refill(this.#grid, columns, lines, svg("path", { class: "wb-spines", d: spines }));
    this.#drawPoints(width, height);
    this.#hovered = null;
    this.drawSelection();
  }

  #drawPoints(width, height) {
    const ratio = window.devicePixelRatio;
    Object.assign(this.#canvas, { width: width * ratio, height: height * ratio });
    const pen = this.#canvas.getContext("2d");
    const crowd = Math.min(1, Math.max(0, Math.log10(this.#shown.length / 200) / 2));
    const { colours, cells } = this.view;
    const stamps = colours.map((colour, family) => stamp(family, colour, 1 - 0.55 * crowd, ratio));
    pen.globalAlpha = 0.9 - 0.35 * crowd;
    for (const row of interleave(this.#shown)) {
      const mark = stamps[cells.family.keys[row]];
      const half = mark.width / 2;
      pen.drawImage(mark, this.xs[row] * ratio - half, this.ys[row] * ratio - half);
    }
  }

  drawSelection() {
    const ring = (row, name) =>
      this.#shown.includes(row) &&
      svg("circle", { class: name, cx: this.xs[row], cy: this.ys[row], r: 7 });
    const { selected } = this.view.state;
    const rings = [ring(this.#hovered, "wb-hovered"), ring(selected, "wb-halo")];
    refill(this.#rings, rings, ring(selected, "wb-ring"));
    this.#tip.hidden = this.#hovered === null;
    this.plot.classList.toggle("wb-near", this.#hovered !== null);
  }

  #nearest({ clientX, clientY }) {
    const { left, top } = this.plot.getBoundingClientRect();
    let [nearest, least] = [null, REACH ** 2];
    for (const row of this.#shown) {
      const distance = (this.xs[row] + left - clientX) ** 2 + (this.ys[row] + top - clientY) ** 2;
      if (distance < least) [nearest, least] = [row, distance];
    }
    return nearest;
  }

  #hover(row) {
    if (row === this.#hovered) return;
    this.#hovered = row;
    this.drawSelection();
    if (row === null) return;
    const { cells, state } = this.view;
    const figure = (name) => `${name} ${formatNumber(cells.numbers.get(name)[row])}`;
    refill(
      this.#tip,
      html("b", {}, cells.strategy.at(row)),
      html("div", { class: "wb-note" }, `${figure(state.y)} · ${figure(state.x)}`),
      html("code", {}, cells.error.at(row) ?? cells.text.at(row)),
    );
    const { offsetWidth: width, offsetHeight: height } = this.#tip;
    const left = Math.max(4, Math.min(this.xs[row] - width / 2, this.plot.clientWidth - width - 4));
    const top = this.ys[row] > height + 14 ? this.ys[row] - height - 12 : this.ys[row] + 12;
    this.#tip.style.translate = `${Math.round(left)}px ${Math.round(top)}px`;
  }
}
