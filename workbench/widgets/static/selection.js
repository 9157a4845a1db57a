// The selection that the panels share: a token, a path through it, and the run that has that path.

export class Selection {
  node = null;
  run = 0;
  path = [];
  #listeners = [];

  constructor(model, store) {
    Object.assign(this, { model, store });
    this.follow(true);
  }

  /** Call `listener(pathChanged)` now and after every change. */
  watch(listener) {
    this.#listeners.push(listener);
    listener(true);
  }

  /** The path stays for as long as the selection is on it, unless it is given an `end`. */
  select(node, end = undefined) {
    if (node === null || node === undefined) return;
    const last = end ?? (this.path.includes(node) ? this.path.at(-1) : this.#endAfter(node));
    const run = this.#inRun()[last] ? this.run : this.store.tokens.run[last];
    this.model.set("_place", { run, node, end: last });
    this.model.save_changes();
  }

  /** Select the branch that ends at a node, at the token where it leaves the present one. */
  selectBranch(end) {
    const [before, path] = [new Set(this.path), this.store.pathTo(end)];
    this.select(
      path.find((node) => !before.has(node)) ?? (path.includes(this.node) ? this.node : end),
      end,
    );
  }

  /** Catch up with the model, or with a store that has `changed`. */
  follow(changed = false) {
    const { run = 0, node = null, end = null } = this.model.get("_place");
    const before = [this.run, this.path.at(-1)];
    this.run = Math.min(run, this.store.runs.length - 1);
    this.node = node !== null && node < this.store.size ? node : null;
    if (changed) this.path = [];
    if (this.node !== null) {
      if (end !== null && end < this.store.size) {
        const hasGrown = !this.store.ends.has(end);
        this.path = this.store.pathTo(hasGrown ? this.#endAfter(end) : end);
      }
      const stale = !this.path.includes(this.node) || (end === null && this.run !== before[0]);
      if (stale) this.path = this.store.pathTo(this.#endAfter(this.node));
    }
    const pathChanged = changed || this.run !== before[0] || this.path.at(-1) !== before[1];
    for (const listener of this.#listeners) listener(pathChanged);
  }

  #inRun() {
    return this.store.leadingTo(this.store.runs[this.run].ends);
  }

  /** The first end of this run after a node; or else read on to an output, or through the last try. */
  #endAfter(node) {
    const { children, kept, runs } = this.store;
    const own = runs[this.run].ends[this.#inRun()[node] - 1];
    if (own) return own.node;
    let end = node;
    while (children[end].length) {
      end = children[end].reduce((best, child) => (kept[best] ? best : child));
    }
    return end;
  }

  /** How the selected branch ended, if it is one that did. */
  get end() {
    const ends = this.store.ends.get(this.path.at(-1)) ?? [];
    return ends.find((end) => end.run === this.run) ?? ends[0];
  }

  get next() {
    return this.path[this.path.indexOf(this.node) + 1] ?? this.store.children[this.node]?.[0];
  }

  /** The tokens of this path at which a mask or forcing removed probability, the costliest first. */
  get costliest() {
    const { maskKept } = this.store.tokens;
    const masked = this.path.filter((node) => maskKept[node] !== null && maskKept[node] < 1);
    return masked.sort((one, other) => maskKept[one] - maskKept[other]);
  }

  /** Go to the costliest mask, or from there to the next costliest. */
  jumpToCostliest() {
    const ranked = this.costliest;
    const again = this.node === this.#jumpedTo;
    this.#jumpedTo = ranked[again ? (ranked.indexOf(this.node) + 1) % ranked.length : 0];
    this.select(this.#jumpedTo);
  }

  #jumpedTo;
}
