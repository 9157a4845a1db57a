// The tree panel: its tools, and what clicks and keys do in it.
import { button, html, panel, refill } from "./dom.js";
import { measurer, TreeDrawing } from "./tree_drawing.js";
import { LINE, TreeLayout } from "./tree_layout.js";
import { Trie } from "./trie.js";
import { MARGIN, Viewport } from "./viewport.js";

const KINDS = ["prompt", "sampled", "taken", "forced", "healed", "chosen"];
const MARKS = ["backtracked", "steered"];
const [MAX_OUTPUTS_WRAPPED, MAX_ENDS_WRAPPED] = [8, 40];
const [MIN_HEIGHT, MAX_HEIGHT] = [LINE, 13 * LINE];
const ZOOM_STEP = 1.4;

function kindLegend(tokens) {
  const present = new Set(tokens.kind);
  if (tokens.backtracked.includes(true)) present.add("backtracked");
  if (tokens.steering.some(Boolean)) present.add("steered");
  const look = (kind) => `wb-chip wb-${kind}${MARKS.includes(kind) ? " wb-sampled" : ""}`;
  const sample = (kind) => html("span", { class: look(kind) }, kind);
  return [...KINDS, ...MARKS].filter((kind) => present.has(kind)).map(sample);
}

function toggle(set, node) {
  if (!set.delete(node)) set.add(node);
}

class Tree {
  #folds = { folded: new Set(), opened: new Set() };
  #wrapChosen = null;
  #laidOutFor = 0;
  #revealed;
  /** The drawn token that is kept in view as the tree grows and its rows move. */
  #followed = null;
  #hasNewData = false;
  /** Whether the view moves along with a growing branch: until the user scrolls its end away. */
  #followsGrowth = true;

  constructor(view) {
    Object.assign(this, { view, store: view.store, selection: view.selection });
    this.trie = new Trie(this.store);
    this.drawing = new TreeDrawing(this.store);
    this.viewport = new Viewport(this.drawing.element, () => this.#show());
    this.viewport.element.addEventListener("click", (event) => this.#click(event));
    this.legend = html("div", { class: "wb-legend" });
    this.wrapButton = button("wrap", () => this.#toggleWrap(), { title: "Wrap long rows (W)" });
    this.fitButton = button("fit", () => this.#fit(), { title: "Show all, or actual size (0)" });
    Object.assign(view.keys, {
      ArrowUp: () => this.#across(-1),
      ArrowDown: () => this.#across(1),
      "+": () => this.#zoom(ZOOM_STEP),
      "=": () => this.#zoom(ZOOM_STEP),
      "-": () => this.#zoom(1 / ZOOM_STEP),
      0: () => this.#fit(),
      f: () => this.#foldSelected(),
      w: () => this.#toggleWrap(),
    });
    view.onData((reset) => {
      if (reset) this.#folds.folded.clear();
      if (this.#followed) this.#followsGrowth = this.viewport.shows(...this.#boxOf(this.#followed));
      [this.trie, this.#hasNewData] = [new Trie(this.store), true];
    });
    view.onColouring(() => this.#layOut());
    view.onResize(this.viewport.element, () => {
      if (this.viewport.element.offsetWidth !== this.#laidOutFor) {
        this.#layOut();
        this.#revealWhatFollows();
        this.#followSelection();
      }
      if (this.selection.node === null) this.#followGrowth();
      else this.#show();
    });
    this.selection.watch(() => {
      if (!this.#hasNewData || this.#revealed !== this.selection.node) this.#followSelection();
      else this.#followGrowth();
      this.#hasNewData = false;
    });
  }

  get tools() {
    return html(
      "div",
      { class: "wb-tools" },
      this.wrapButton,
      button("−", () => this.#zoom(1 / ZOOM_STEP), { "aria-label": "Zoom out" }),
      button("+", () => this.#zoom(ZOOM_STEP), { "aria-label": "Zoom in" }),
      this.fitButton,
    );
  }

  get #wraps() {
    const { ends, kept } = this.trie;
    const isSmall = ends.size <= MAX_ENDS_WRAPPED;
    const few =
      isSmall && [...ends.keys()].filter((node) => kept[node]).length <= MAX_OUTPUTS_WRAPPED;
    return this.#wrapChosen ?? few;
  }

  #layOut() {
    const box = this.viewport.element;
    this.#laidOutFor = box.offsetWidth;
    this.layout = null;
    if (!this.#laidOutFor) return;
    this.measurer ??= measurer(box);
    const room = (this.#laidOutFor - 2 * MARGIN - 12) / Math.max(1, this.viewport.zoom);
    const limit = this.#wraps ? room : Infinity;
    this.layout = new TreeLayout(this.trie, this.measurer(this.trie), limit, this.#folds);
    const height = this.layout.lines.length * LINE;
    // Wrapped, only one of a live run's branches would have its newest tokens in view.
    const outgrown = height > MAX_HEIGHT && this.selection.node === null && this.trie.ends.size > 1;
    if (outgrown && this.#wrapChosen === null && this.#wraps) {
      this.#wrapChosen = false;
      return this.#layOut();
    }
    this.viewport.resize(this.layout.width, height);
    box.style.minHeight = `${Math.min(MAX_HEIGHT, Math.max(MIN_HEIGHT, height)) + 22}px`;
    this.wrapButton.setAttribute("aria-pressed", this.#wraps);
    refill(this.legend, kindLegend(this.store.tokens));
    this.drawing.reset(this.layout, this.view.colouring);
    if (this.#hasNewData) return; // it is drawn once it has scrolled to what is new
    this.#mark();
    this.#show();
  }

  /** The drawn token that stands for the selected one. */
  get #selected() {
    return this.layout?.itemOf[this.trie.standIn[this.selection.node]];
  }

  /** Of the tokens that a drawn one stands for, that of the selected branch if there is one. */
  #select(drawn) {
    this.selection.select(this.selection.path.find((n) => this.trie.standIn[n] === drawn) ?? drawn);
  }

  #mark() {
    const path = this.selection.path.map((node) => this.trie.standIn[node]);
    this.drawing.mark(this.#selected?.node, path);
  }

  #show() {
    const { visible, zoom } = this.viewport;
    if (this.layout) this.drawing.show(visible, zoom, this.selection.node !== null);
    const fit = zoom === 1 ? "fit" : "1:1";
    if (this.fitButton.textContent !== fit) this.fitButton.textContent = fit; // or layout runs again
  }

  /** In a narrow view, the prompt would otherwise leave no room for the rows after the selection. */
  #revealWhatFollows() {
    if (!this.#selected || this.#wraps) return;
    const [x, y, width, height] = this.#boxOf(this.#selected);
    const { left, right } = this.viewport.visible;
    this.viewport.reveal(x, y, width + (right - left) / 2, height);
  }

  /** Unfold whatever hides the selection, and scroll to it. */
  #followSelection() {
    const { node } = this.selection;
    if (!this.layout) return;
    if (node !== null && !this.#selected) {
      const above = this.trie.pathTo(node);
      const unfolded = above.filter((ancestor) => this.#folds.folded.delete(ancestor));
      if (!unfolded.length) this.#folds.opened.add(above[0]);
      this.#layOut();
    }
    if (this.#selected) this.viewport.reveal(...this.#boxOf(this.#selected));
    [this.#revealed, this.#followed] = [node, this.#openEnd ?? this.#selected];
    this.#mark();
    this.#show();
  }

  /** The drawn token that the selected branch goes on from; with no selection, the longest. */
  get #openEnd() {
    const { run, path } = this.selection;
    const follows = ({ reason, node }) =>
      reason === "open" && (!path.length || node === path.at(-1));
    const ends = this.store.runs[run].ends.filter(follows).slice(0, MAX_OUTPUTS_WRAPPED);
    const items = ends.flatMap(({ node }) => this.layout.itemOf[this.trie.standIn[node]] ?? []);
    return items.sort((one, other) => other.x - one.x)[0];
  }

  #followGrowth() {
    if (!this.layout) return;
    this.#followed = this.#openEnd ?? this.layout.itemOf[this.trie.standIn[this.#followed?.node]];
    if (this.#followed && this.#followsGrowth) this.viewport.reveal(...this.#boxOf(this.#followed));
    this.#mark();
    this.#show();
  }

  #boxOf({ x, line, width }) {
    return [x, line * LINE, width, LINE];
  }

  #zoom(factor) {
    this.#zoomTo(this.viewport.zoom * factor);
  }

  #fit() {
    this.#zoomTo(this.viewport.zoom === 1 ? this.viewport.fitting : 1);
  }

  #zoomTo(zoom) {
    this.viewport.zoomTo(zoom);
    if (this.#wraps) this.#layOut();
    if (this.#selected) this.#followSelection();
  }

  #toggleWrap() {
    this.#wrapChosen = !this.#wraps;
    this.#layOut();
    this.#followSelection();
  }

  /** Fold the branch that the selection is in, which then moves to where that begins. */
  #foldSelected() {
    const starts = new Set(this.layout?.edges.map((edge) => edge.node));
    const first = this.trie.pathTo(this.selection.node).findLast((node) => starts.has(node));
    if (first !== undefined) this.#fold(first);
  }

  #fold(first) {
    toggle(this.#folds.folded, first);
    const hidesSelection = this.trie.pathTo(this.selection.node).includes(first);
    if (hidesSelection) this.#select(this.trie.parentOf(first));
    this.#layOut();
  }

  #nearest(line, x) {
    const distance = (item) => Math.abs(item.x + item.width / 2 - x) - item.width / 2;
    const tokens = this.layout.lines[line]?.filter((item) => item.type === "token") ?? [];
    const nearer = (best, item) => (best && distance(best) <= distance(item) ? best : item);
    return tokens.reduce(nearer, null);
  }

  #across(direction) {
    const from = this.#selected;
    for (let line = from?.line + direction; this.layout?.lines[line]; line += direction) {
      const item = this.#nearest(line, from.x + from.width / 2);
      if (item) return this.#select(item.node);
    }
  }

  #click(event) {
    if (this.viewport.dragging) return;
    const found = event.target.closest("[data-node], [data-end], [data-fold], [data-prompt]");
    const { node, end, fold, prompt } = found?.dataset ?? {};
    if (node) this.#select(Number(node));
    else if (end) this.selection.select(Number(end), Number(end));
    else if (fold) this.#fold(Number(fold));
    else if (prompt) {
      toggle(this.#folds.opened, Number(prompt));
      this.#layOut();
    } else if (this.drawing.element.classList.contains("wb-far")) {
      const [x, y] = this.viewport.pointOf(event);
      this.#select(this.#nearest(Math.floor(y / LINE), x)?.node);
    }
  }
}

/** `title` may be tabs, by which the panel shares its place with another. */
export function treePanel(view, title = "Tree") {
  const tree = new Tree(view);
  const aside = html("div", { class: "wb-aside" }, tree.legend, tree.tools);
  return panel("tree", title, aside, tree.viewport.element);
}
