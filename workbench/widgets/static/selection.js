// The selection that the panels share: a token, and a path through it from a root to an end.

export class Selection {
  id = null;
  path = [];
  #listeners = [];

  constructor(model, payload) {
    this.model = model;
    this.tokens = payload.tokens;
    this.rows = payload.rows;
    this.rowOf = new Int32Array(this.tokens.parent.length);
    this.rows.forEach((row, index) => row.tokens.forEach((id) => (this.rowOf[id] = index)));
    this.follow();
  }

  /** Call `listener(pathChanged)` now and after every change. */
  watch(listener) {
    this.#listeners.push(listener);
    listener(true);
  }

  select(id) {
    if (id === null || id === undefined) return;
    this.model.set("selected", id);
    this.model.save_changes();
  }

  /** Select the last token of a branch, and end the path there even if other branches go on. */
  selectEnd(id) {
    this.path = this.#pathTo(id);
    this.select(id);
    this.#listeners.forEach((listener) => listener(true));
  }

  /** Catch up with the model. The path stays for as long as the selection is on it. */
  follow() {
    this.id = this.model.get("selected");
    const pathChanged = this.id !== null && !this.path.includes(this.id);
    if (pathChanged) {
      let end = this.id;
      while (this.tokens.successor[end] !== null) end = this.tokens.successor[end];
      this.path = this.#pathTo(end);
    }
    this.#listeners.forEach((listener) => listener(pathChanged));
  }

  /** Where a key leads: an id, null at the edge of the tree, or undefined for any other key. */
  neighbour(key) {
    if (this.id === null) return undefined;
    const next = this.path[this.path.indexOf(this.id) + 1];
    return {
      ArrowLeft: this.tokens.parent[this.id],
      ArrowRight: next ?? this.tokens.successor[this.id],
      ArrowUp: this.#across(-1),
      ArrowDown: this.#across(1),
    }[key];
  }

  #across(direction) {
    const index = this.rowOf[this.id];
    const target = this.rows[index + direction]?.tokens ?? [];
    return target[this.rows[index].tokens.indexOf(this.id)] ?? target.at(-1) ?? null;
  }

  #pathTo(end) {
    const path = [];
    for (let id = end; id !== null; id = this.tokens.parent[id]) path.push(id);
    return path.reverse();
  }
}
