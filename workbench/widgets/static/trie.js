// The tree as it is drawn: branches that wrote the same tokens in the same steps, equally steered,
// are one row until they differ. Each such token is still a record of its own, and the first stands
// for the others.
import { spelling } from "./chips.js";

export class Trie {
  roots = [];
  /** By standing node: the nodes below it, the branches that end at it, and its first output. */
  children = [];
  ends = new Map();

  constructor(store) {
    const { tokens, size } = store;
    Object.assign(this, {
      tokens,
      size,
      standIn: new Int32Array(size),
      kept: new Uint32Array(size),
    });
    const columns = [tokens.label, tokens.step, tokens.kind, tokens.backtracked, tokens.steering];
    for (let node = 0; node < size; node++) {
      const parent = this.parentOf(node);
      const siblings = parent === null ? this.roots : this.children[parent];
      const same = (other) => columns.every((column) => column[other] === column[node]);
      // Two roots may be two models.
      const twin = parent === null ? undefined : siblings.find(same);
      if (twin === undefined) siblings.push(node);
      this.children.push([]);
      this.standIn[node] = twin ?? node;
      const orders = [this.kept[twin ?? node], store.kept[node]];
      this.kept[twin ?? node] = Math.min(...orders) || Math.max(...orders);
    }
    for (const [node, ends] of store.ends) {
      const at = node === null ? null : this.standIn[node];
      if (!this.ends.has(at)) this.ends.set(at, []);
      this.ends.get(at).push(...ends);
    }
  }

  spelling(node) {
    return spelling(this.tokens, node, (at) => this.children[at]);
  }

  parentOf(node) {
    const parent = this.tokens.parent[node];
    return parent === null ? null : this.standIn[parent];
  }

  /** The standing nodes from a root down to this node's. */
  pathTo(node) {
    const path = [];
    for (let at = node; at !== null; at = this.tokens.parent[at]) path.push(this.standIn[at]);
    return path.reverse();
  }
}
