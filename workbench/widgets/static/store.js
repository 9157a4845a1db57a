// The browser's copy of a run tree. It is built from the deltas that feed.py sends.

export class Store {
  #listeners = new Set();

  constructor(first) {
    this.apply(first);
  }

  /** Call `listener(wasReset)` after each delta. Gives the function that ends that. */
  watch(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  apply({ reset, version, nodes, tokens, runs, details, progress }) {
    if (reset) Object.assign(this, { tokens: {}, images: [], runs: [], children: [], roots: [] });
    for (const [name, values] of Object.entries(tokens)) {
      this.tokens[name] ??= [];
      nodes.forEach((node, index) => {
        this.tokens[name][node] = values[index];
      });
    }
    for (let node = this.size; node < this.tokens.parent.length; node++) {
      this.children.push([]);
      (this.children[this.tokens.parent[node]] ?? this.roots).push(node);
    }
    // A run that has gone on may have more to say of its old tokens.
    const sent = Object.entries(details ?? {}).map(([node, detail]) => [Number(node), detail]);
    const settled = ([node]) => runs.every((run) => run.index !== this.tokens.run[node]);
    this.details = new Map(reset ? sent : [...this.details].filter(settled));
    for (const run of runs) {
      for (const image of run.images ?? []) for (const at of image.nodes) this.images[at] = image;
      const earlier = this.runs[run.index]?.steps.slice(0, run.firstStep) ?? [];
      const preempted = new Set(run.preempted);
      const steps = run.steps?.map((times, index) => ({
        times,
        preempted: preempted.has(run.firstStep + index),
      }));
      this.runs[run.index] = { ...run, steps: earlier.concat(steps ?? []) };
    }
    Object.assign(this, { version, progress });
    this.#indexEnds();
    for (const listener of this.#listeners) listener(reset);
  }

  get size() {
    return this.children.length;
  }

  /** The ends of branches, by node; and the nodes that lead there. */
  #indexEnds() {
    this.ends = new Map();
    for (const { index, ends } of this.runs) {
      for (const end of ends) {
        if (!this.ends.has(end.node)) this.ends.set(end.node, []);
        this.ends.get(end.node).push({ ...end, run: index });
      }
    }
    // A search's ranked losers are rivals of its winner, and not asides in its row.
    const isKept = (end) => end.reason !== "pruned" || end.rank;
    this.kept = this.leadingTo(this.runs.flatMap((run) => run.ends).filter(isKept));
  }

  /** For each node, the first of these ends that it is on the way to, from 1; or else 0. */
  leadingTo(ends) {
    const flags = new Uint32Array(this.size);
    for (const [index, end] of ends.entries()) {
      for (let node = end.node; node !== null && !flags[node]; node = this.tokens.parent[node]) {
        flags[node] = index + 1;
      }
    }
    return flags;
  }

  pathTo(end) {
    const path = [];
    for (let node = end; node !== null; node = this.tokens.parent[node]) path.push(node);
    return path.reverse();
  }
}
