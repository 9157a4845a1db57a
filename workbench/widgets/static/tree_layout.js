// Where each token of the tree goes. Lines count down from 0, and x is in pixels.
//
//   [prompt] The -+- cat sat  (eos)              A flow is a run of tokens that reads on as text.
//                 '- dog ran -- far  (length)    Where several children lead to outputs, each
//                            '- of  (pruned)     starts a flow. Where one does, the flow goes on,
//                                                and the others hang under it as asides.
//
// So a run that backtracks a hundred times is still one flow, and not indented a hundred times.
import { remarkOn } from "./endings.js";

export const LINE = 26;
const JOINT = 26;
const GAP = 2;
const NARROWEST = 260;
const ASIDE_ROOM = 130;
const PROMPT_TAIL = 6;

/** One badge for each finish reason, since a thousand branches can end at one token. */
function badgesAt(trie, node) {
  const groups = new Map();
  for (const end of trie.ends.get(node) ?? []) {
    if (!groups.has(end.reason)) groups.set(end.reason, new Map());
    const group = groups.get(end.reason);
    // A branch that several runs have in common counts once.
    if (!(group.get(end.branch)?.run < end.run)) group.set(end.branch, end);
  }
  return [...groups].map(([reason, group]) => {
    const [first] = group.values();
    const name = `branch ${first.branch}${first.run ? `, run ${first.run + 1}` : ""}`;
    const many = `${group.size.toLocaleString("en")} branches`;
    const remark = remarkOn(first);
    const alike =
      remark &&
      [...group.values()].every((end) => remarkOn(end) === remarkOn({ ...first, won: end.won }));
    const words = group.size > 1 ? `${many}${alike ? ` · ${remark}` : ""}` : remark || name;
    return { type: "ending", node: first.node, reason, words, ends: [...group.values()] };
  });
}

export class TreeLayout {
  /** The tokens, pills and dots of each line. */
  lines = [];
  edges = [];
  width = 0;
  #leftmost = [];

  /** `measure` gives widths. Flows wrap at `limit`. `folded` and `opened` are sets of nodes. */
  constructor(trie, measure, limit, { folded, opened }) {
    Object.assign(this, { trie, measure, limit, folded, opened });
    this.itemOf = new Array(trie.size);
    this.#sizeUp();
    for (const root of trie.roots) this.#drive(this.#flow(root, 0, this.lines.length));
    for (const badge of badgesAt(trie, null)) this.#put(badge, 0, this.lines.length);
  }

  /** For each node, the tokens from it on, and the width of their longest row. */
  #sizeUp() {
    const { size, standIn } = this.trie;
    this.sizes = new Int32Array(size).fill(1);
    this.reach = new Float32Array(size);
    for (let node = size - 1; node >= 0; node--) {
      if (standIn[node] !== node) continue;
      const parent = this.trie.parentOf(node);
      this.reach[node] += this.measure({ type: "token", node }) + GAP;
      if (parent === null) continue;
      this.sizes[parent] += this.sizes[node];
      this.reach[parent] = Math.max(this.reach[parent], this.reach[node]);
    }
  }

  /** Flows nest as deep as forks do, which can be deeper than the call stack. */
  #drive(flow) {
    const stack = [flow];
    while (stack.length) {
      const { done, value } = stack.at(-1).next();
      if (done) stack.pop();
      else stack.push(value);
    }
  }

  #occupy(line, x) {
    while (this.lines.length <= line) this.lines.push([]);
    this.#leftmost[line] = Math.min(this.#leftmost[line] ?? Infinity, x);
  }

  #put(item, x, line) {
    Object.assign(item, { x, line, width: item.width ?? this.measure(item) });
    this.#occupy(line, x);
    this.lines[line].push(item);
    this.width = Math.max(this.width, x + item.width);
    if (item.type === "token") this.itemOf[item.node] = item;
    return x + item.width + GAP;
  }

  /** What follows a node: its children, which are numbers, and its badges. */
  #following(node) {
    const { children, ends } = this.trie;
    return ends.has(node) ? [...badgesAt(this.trie, node), ...children[node]] : children[node];
  }

  #isKept(entry) {
    return typeof entry === "number" ? this.trie.kept[entry] : entry.reason !== "pruned";
  }

  /** The pill that stands for most of a prompt, and the first token to show after it. */
  #promptFold(root) {
    const { tokens, children, ends } = this.trie;
    const prompt = [];
    for (let node = root; tokens.kind[node] === "prompt"; [node] = children[node]) {
      prompt.push(node);
      if (children[node].length !== 1 || ends.has(node)) break;
    }
    const hidden = prompt.length - PROMPT_TAIL;
    if (hidden < 2) return [null, root];
    const open = this.opened.has(root);
    const words = `${open ? "−" : "+"} ${hidden.toLocaleString("en")} prompt tokens`;
    return [{ type: "prompt", node: root, words, open }, open ? root : prompt[hidden]];
  }

  *#flow(first, left, top) {
    const limit = Math.max(this.limit, left + Math.min(NARROWEST, this.limit / 2));
    let [entry, x, line, asides] = [first, left, top, []];
    if (this.folded.has(first)) {
      const words = `+ ${this.sizes[first].toLocaleString("en")} folded`;
      this.#put({ type: "folded", node: first, words }, x, line);
      return;
    }
    if (this.trie.tokens.parent[first] === null) {
      const [pill, shown] = this.#promptFold(first);
      [entry, x] = [shown, pill ? this.#put(pill, x, line) : x];
    }
    while (entry !== undefined) {
      const item = typeof entry === "number" ? { type: "token", node: entry } : entry;
      item.width = this.measure(item);
      const next = item.type === "token" ? this.#following(entry) : [];
      const kept = next.length > 1 ? next.filter((one) => this.#isKept(one)) : next;
      const hangs = next.length > 1 && kept.length === 1;
      if (x + item.width + (hangs ? ASIDE_ROOM : 0) > limit && x > left) {
        yield* this.#hang(asides, line);
        [x, line, asides] = [left, this.lines.length, []];
      }
      x = this.#put(item, x, line);
      if (hangs) {
        asides.push({ x: x + 3, entries: next.filter((one) => one !== kept[0]) });
        this.edges.push({ type: "link", from: x - GAP, to: x + 8, line });
        x += 8;
      } else if (next.length > 1) {
        // In the order of the outputs, which puts a search's winner on top.
        const order = (one) => this.trie.kept[one] ?? 0;
        const entries = [
          ...kept.toSorted((a, b) => order(a) - order(b)),
          ...next.filter((one) => !this.#isKept(one)),
        ];
        const room = limit - x - JOINT;
        const wide = entries.some((one) => this.reach[one] > room);
        const turns = wide && room < 0.7 * (limit - left) && x > left + 2 * JOINT;
        if (turns) yield* this.#hang(asides.splice(0), line);
        yield* this.#fan(entries, x - GAP, line, turns ? left : null);
        break;
      }
      [entry] = kept;
    }
    yield* this.#hang(asides, line);
  }

  /** A flow for each entry. With no room at x, they hang from the start of the line, at `left`. */
  *#fan(entries, x, line, left) {
    const trunk = (left ?? x) + 7;
    const from = left === null ? line : line + 0.4;
    if (left === null) this.edges.push({ type: "link", from: x, to: trunk, line });
    for (const [index, entry] of entries.entries()) {
      const top = index || left !== null ? this.lines.length : line;
      yield* this.#sprout(entry, trunk, from, top);
    }
  }

  /** Asides go from right to left, each on the first line where it is clear of the others. */
  *#hang(asides, line) {
    for (const { x, entries } of asides.reverse()) {
      for (const entry of entries) {
        const right = x + JOINT + this.#plainWidth(entry);
        let top = this.lines.length;
        while (right <= this.limit && top > line + 1 && this.#leftmost[top - 1] > right + 8) top--;
        yield* this.#sprout(entry, x, line, top);
        for (let passed = line + 1; passed <= top; passed++) this.#occupy(passed, x);
      }
    }
  }

  /** The width of what starts at an entry, if that is a single row. */
  #plainWidth(first) {
    let [entry, width] = [first, 0];
    while (typeof entry === "number") {
      const next = this.#following(entry);
      if (next.length > 1) return Number.MAX_VALUE;
      width += this.measure({ type: "token", node: entry }) + GAP;
      [entry] = next;
    }
    return Math.max(entry ? width + this.measure(entry) : width, this.folded.has(first) ? 120 : 0);
  }

  *#sprout(entry, trunk, from, top) {
    const left = trunk + JOINT - 7;
    const node = typeof entry === "number" ? entry : null;
    this.edges.push({ type: "elbow", from: trunk, to: left, above: from, line: top, node });
    if (node !== null) this.#put({ type: "dot", node, width: 12 }, left - 13, top);
    yield this.#flow(entry, left, top);
  }
}
