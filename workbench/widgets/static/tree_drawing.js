// Draws a TreeLayout. Only what is in view gets elements; from afar, tokens are plain blocks.
import { fraction } from "./characters.js";
import { chip, tokenClasses, visibleText } from "./chips.js";
import { html, refill, svg } from "./dom.js";
import { badgeText, describeEnd, endingBadge } from "./endings.js";
import { LINE } from "./tree_layout.js";

const READABLE_ZOOM = 0.45;
const WIDEST_CHIP = 240;
const ENDS_LISTED = 12;
const OVERSCAN = { lines: 2, pixels: 120 };

const middle = (line) => (line + 0.5) * LINE;

/** A function of a trie, which gives that of an item's width in the fonts that `element` has. */
export function measurer(element) {
  const context = document.createElement("canvas").getContext("2d");
  const style = getComputedStyle(element);
  const [mono, sans] = ["--wb-mono", "--wb-sans"].map((name) => style.getPropertyValue(name));
  const inFont = (font) => {
    const known = new Map();
    return (text, shown = (same) => same) => {
      if (!known.has(text)) {
        context.font = font;
        known.set(text, Math.ceil(context.measureText(shown(text)).width));
      }
      return known.get(text);
    };
  };
  const [code, plain, bold] = [`12px ${mono}`, `12px ${sans}`, `bold 12px ${sans}`].map(inFont);
  const partWidth = (part) =>
    code(part.text, visibleText) + (part.length ? plain(fraction(part)) + 3 : 0);
  return (trie) =>
    ({ type, node, words, ends }) => {
      if (type !== "token") return (ends ? bold(badgeText(ends[0])) + 10 : 0) + plain(words) + 20;
      const { label, split } = trie.tokens;
      const width = split[node]
        ? trie.spelling(node).split.parts.reduce((sum, part) => sum + partWidth(part), 0)
        : code(label[node], visibleText);
      return Math.min(WIDEST_CHIP, width + 9);
    };
}

function edgeShape({ type, from, to, line, above }) {
  const y = middle(line);
  if (type === "link" || above === line) return `M${from},${y}H${to}`;
  return `M${from},${middle(above)}V${y - 7}q0,7 7,7H${to}`;
}

export class TreeDrawing {
  /** The items in view and their elements, by `#keyOf`: a growing tree keeps most of them. */
  #mounted = new Map();
  #blocksDrawn = false;

  constructor(store) {
    this.store = store;
    this.edges = svg("path", { class: "wb-edges" });
    this.blocks = svg("g");
    this.items = html("div");
    this.cursor = html("i", { class: "wb-tree-cursor", hidden: true });
    const behind = svg("svg", {}, this.edges, this.blocks);
    this.element = html("div", { class: "wb-canvas" }, behind, this.items, this.cursor);
  }

  reset(layout, colouring) {
    Object.assign(this, { layout, colouring });
    this.edges.setAttribute("d", layout.edges.map(edgeShape).join(""));
    this.#blocksDrawn = false;
  }

  mark(node, path) {
    this.onPath = new Set(path);
    for (const [item, element] of this.#mounted.values()) this.#markItem(item, element, node);
    this.selected = node;
    const item = this.layout.itemOf[node];
    this.cursor.hidden = !item;
    if (item) this.cursor.style.cssText = this.#place(item);
  }

  #markItem({ type, node }, element, selected) {
    if (type === "token") element.classList.toggle("wb-selected", node === selected);
    if (type === "dot") element.classList.toggle("wb-on-path", Boolean(this.onPath?.has(node)));
  }

  /** A live run's tree has no `overscan`, since each update replaces most of what is in view. */
  show({ left, top, right, bottom }, zoom, overscan) {
    const [rows, pixels] = overscan ? [OVERSCAN.lines, OVERSCAN.pixels] : [0, 0];
    const far = zoom < READABLE_ZOOM;
    this.element.classList.toggle("wb-far", far);
    this.element.style.setProperty("--zoom", zoom);
    if (far && !this.#blocksDrawn) this.#drawBlocks();
    const lines = far
      ? []
      : this.layout.lines.slice(Math.max(0, top / LINE - rows), bottom / LINE + rows + 1);
    const near = ({ x, width }) => x + width > left - pixels && x < right + pixels;
    const items = lines.flatMap((line) => line.filter(near));
    const wanted = new Map(items.map((item) => [this.#keyOf(item), item]));
    for (const [key, [, element]] of this.#mounted) {
      if (wanted.delete(key)) continue;
      element.remove();
      this.#mounted.delete(key);
    }
    for (const [key, item] of wanted) {
      const element = this.#draw(item);
      this.#markItem(item, element, this.selected);
      this.#mounted.set(key, [item, element]);
      this.items.append(element);
    }
  }

  /** All that decides how an item looks. */
  #keyOf(item) {
    const { type, node, x, line, width, words, ends } = item;
    const { colouring, layout, store } = this;
    item.key ??= JSON.stringify([
      [type, node, x, line, width, words, ends?.slice(0, ENDS_LISTED)],
      type === "token" && [layout.trie.spelling(node), tokenClasses(store.tokens, node)],
      type === "token" && [colouring.of(node), colouring.title(node)],
    ]);
    return item.key;
  }

  #place({ x, line, width }) {
    return `left:${x}px;top:${middle(line) - 10}px;width:${width}px`;
  }

  #draw(item) {
    const { type, node } = item;
    const style = this.#place(item);
    if (type === "token") {
      const colour = !this.store.tokens.backtracked[node] && this.colouring.of(node);
      const painted = colour ? `${style};background-color:${colour}` : style;
      const attributes = {
        style: painted,
        title: this.colouring.title(node),
        "data-long": item.width === WIDEST_CHIP,
      };
      return chip(this.store.tokens, node, this.layout.trie.spelling(node), attributes);
    }
    if (type === "ending") {
      const title = item.ends.slice(0, ENDS_LISTED).map(describeEnd).join("\n");
      const attributes = { style, "data-end": node, title };
      return endingBadge(item.ends[0], item.words, attributes);
    }
    const attributes = {
      class: type === "dot" ? "wb-dot" : "wb-fold",
      style,
      title: type === "dot" ? "Fold this branch" : null,
      [type === "prompt" ? "data-prompt" : "data-fold"]: node,
    };
    return html("span", attributes, item.words);
  }

  /** One path for each shade, however many tokens there are. */
  #drawBlocks() {
    const shapes = new Map([[null, []]]);
    for (const { type, node, x, line, width } of this.layout.lines.flat()) {
      if (type === "dot" || type === "ending") continue;
      const shape = `M${x},${line * LINE + 3}h${width}v20h${-width}z`;
      const colour = type === "token" ? this.colouring.of(node) : null;
      if (!shapes.has(colour)) shapes.set(colour, []);
      for (const layer of new Set([null, colour])) shapes.get(layer).push(shape);
    }
    const path = ([colour, parts]) =>
      svg("path", { d: parts.join(""), style: `fill:${colour ?? "var(--wb-rule)"}` });
    refill(this.blocks, [...shapes].map(path));
    this.#blocksDrawn = true;
  }
}
