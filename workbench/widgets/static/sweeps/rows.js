// The table of cells, a page at a time.
import { oneLine } from "../chips.js";
import { button, html, panel, refill, setEnabled } from "../dom.js";
import { count } from "../figures.js";
import { cutLabel, sharedLength, sharedWithAny } from "../labels.js";
import { formatNumber, sortRows } from "./cells.js";
import { familyMark } from "./marks.js";

const PAGE = 14;

/** How much of its start a row's label shares with the column's other labels. */
function sharedInColumn(column, row) {
  const others = column.labels.filter((other) => other !== column.at(row));
  return sharedWithAny(column.at(row), others);
}

/** A strategy's name is cut first where other families share it, then where its own family does. */
function strategyLabel({ strategy, family, members }, row) {
  const own = [...members[family.keys[row]]].map((code) => strategy.labels[code]);
  const withOthers = sharedInColumn(family, row);
  const withOwn = own.length > 1 ? sharedLength(own) : 0;
  return cutLabel(strategy.at(row), withOthers, Math.max(withOthers, withOwn));
}

/** Each has a class as its `look`, the `keys` that it sorts by, and the `content` for a row. */
function columnsOf({ cells, colours, state }) {
  const words = (name, content = (row) => oneLine(cells[name].at(row))) => ({
    id: name,
    name,
    look: `wb-col-${name}`,
    keys: cells[name].keys,
    title: (row) => (name === "text" && cells.error.at(row)) || cells[name].at(row),
    content,
  });
  const figures = (name) => ({
    id: `number ${name}`,
    name,
    look: "wb-col-number",
    keys: cells.numbers.get(name),
    content: (row) => formatNumber(cells.numbers.get(name)[row]),
  });
  const strategy = (row) =>
    html(
      "span",
      { class: "wb-named" },
      familyMark(cells.family.keys[row], colours),
      strategyLabel(cells, row),
    );
  const model = (row) => cutLabel(cells.model.at(row), sharedInColumn(cells.model, row));
  const text = (row) =>
    cells.failed(row)
      ? [html("b", { class: "wb-failure" }, "failed"), oneLine(cells.error.at(row))]
      : oneLine(cells.text.at(row)) || html("span", { class: "wb-sign" }, "∅");
  return [
    { id: "row", name: "row", look: "wb-col-row", keys: cells.all, content: String },
    ...(cells.model.labels.length > 1 ? [words("model", model)] : []),
    words("strategy", strategy),
    words("prompt"),
    words("seed"),
    words("text", text),
    ...[...new Set([state.y, state.x])].map(figures),
  ];
}

export class Rows {
  #head = html("tr");
  #body = html("tbody");
  #range = html("span", { class: "wb-note wb-range" });
  #sorting = { id: "row", descending: false };
  #order = [];
  #page = 0;

  /** `view` has the `cells`, the `state`, and the action `select`. */
  constructor(view) {
    this.view = view;
    const turn = (sign, label, step) =>
      button(sign, () => this.turn(step), { title: label, "aria-label": label });
    this.turners = [turn("←", "Previous page", -1), turn("→", "Next page", 1)];
    const pager = html("div", { class: "wb-tools" }, this.#range, this.turners);
    const table = html("table", { class: "wb-table" }, html("thead", {}, this.#head), this.#body);
    const style = `--rows:${Math.min(PAGE, view.cells.size)}`;
    this.element = panel("rows", "Rows", pager, html("div", { class: "wb-body", style }, table));
  }

  /** After the axes or the filter have changed. */
  draw() {
    this.columns = columnsOf(this.view);
    if (!this.columns.some(({ id }) => id === this.#sorting.id)) {
      this.#sorting = { id: "row", descending: false };
    }
    const heading = ({ id, name, look }) => {
      const click = () => {
        const descending = this.#sorting.id === id && !this.#sorting.descending;
        this.#sorting = { id, descending };
        this.#sort();
        this.#show(0);
      };
      const control = html("button", { type: "button", title: `Sort by ${name}`, click }, name);
      return html("th", { class: look, scope: "col" }, control);
    };
    refill(this.#head, this.columns.map(heading));
    this.#sort();
    this.#page = 0;
    this.drawSelection();
  }

  #sort() {
    const { id, descending } = this.#sorting;
    for (const [index, column] of this.columns.entries()) {
      const direction = descending ? "descending" : "ascending";
      this.#head.children[index].ariaSort = column.id === id ? direction : null;
      if (column.id === id) this.#order = sortRows(this.view.state.rows, column.keys, descending);
    }
  }

  /** Turn to the selected row's page. */
  drawSelection() {
    const index = this.#order.indexOf(this.view.state.selected);
    this.#show(index < 0 ? this.#page : Math.floor(index / PAGE));
  }

  turn(step) {
    this.#show(this.#page + step);
  }

  /** Select the row before or after the selected one, or the page's first if that is not on it. */
  move(step) {
    const index = this.#order.indexOf(this.view.state.selected);
    const here = Math.floor(index / PAGE) === this.#page;
    const row = this.#order[here ? index + step : this.#page * PAGE];
    if (row !== undefined) this.view.select(row);
  }

  #show(page) {
    const total = this.#order.length;
    const last = Math.max(0, Math.ceil(total / PAGE) - 1);
    this.#page = Math.max(0, Math.min(page, last));
    const first = this.#page * PAGE;
    const rows = [...this.#order.subarray(first, first + PAGE)];
    refill(
      this.#body,
      rows.map((row) => this.#line(row)),
    );
    const range = `${count(first + 1)}–${count(first + rows.length)} of ${count(total)}`;
    refill(this.#range, total > 0 ? range : "no cell matches");
    setEnabled(this.turners[0], this.#page > 0);
    setEnabled(this.turners[1], this.#page < last);
  }

  #line(row) {
    const cell = ({ look, title, content }) =>
      html("td", { class: look, title: title?.(row) }, content(row));
    const attributes = {
      "data-row": row,
      "aria-current": row === this.view.state.selected && "true",
      click: () => this.view.select(row),
    };
    return html("tr", attributes, this.columns.map(cell));
  }
}
