// The explorer's upper half. The inspector below it is a widget of its own.
import { button, factList, html, mountFrame, refill } from "../dom.js";
import { count, counted } from "../figures.js";
import { Link } from "../labs/link.js";
import { problemBox, showProblem } from "../labs/parts.js";
import { Cells, formatNumber } from "./cells.js";
import { familyMark } from "./marks.js";
import { Rows } from "./rows.js";
import { Scatter } from "./scatter.js";

const KEYS = "The up and down arrows open a row, left and right turn the page, Escape closes.";

/** All strategies, each family that has several, each strategy, and each of several models. */
function filterOptions(cells) {
  const { members } = cells;
  const option = (column, code, label = cells[column].labels[code]) => ({ column, code, label });
  const strategies = cells.family.labels.flatMap((name, family) => [
    ...(members[family].size > 1 ? [option("family", family, `all of ${name}`)] : []),
    ...[...members[family]].map((code) => option("strategy", code)),
  ]);
  const models = cells.model.labels.map((name, code) => option("model", code, `all on ${name}`));
  return [{ column: null, label: "all" }, ...(models.length > 1 ? models : []), ...strategies];
}

function header(cells, onFilter) {
  const options = filterOptions(cells);
  const failures = cells.matching({ failed: true }).length;
  const change = () =>
    onFilter({ ...options[choice.selectedIndex], failed: failed.ariaPressed === "true" });
  const choice = html(
    "select",
    { class: "wb-input", "aria-label": "strategy", change },
    options.map(({ label }) => html("option", {}, label)),
  );
  const toggle = () => {
    failed.ariaPressed = String(failed.ariaPressed !== "true");
    change();
  };
  const failed = button(`${count(failures)} failed`, toggle, {
    title: "Show only the cells that failed",
    "aria-pressed": "false",
    "data-failed": "",
  });
  const [models, strategies] = [cells.model.labels, cells.strategy.labels.length];
  const facts = [
    models.length === 1 ? models[0] : counted(models.length, "model"),
    counted(cells.size, "cell"),
    strategies === 1 ? "1 strategy" : `${count(strategies)} strategies`,
    counted(cells.seed.labels.length, "seed"),
  ];
  const filters = html("div", { class: "wb-filters" }, "strategy", choice, failures > 0 && failed);
  return html("header", { class: "wb-header" }, html("b", {}, "Sweep"), factList(facts), filters);
}

function selectionFacts({ cells, colours, state: { selected: row }, select }) {
  if (row === null) {
    return html(
      "span",
      { class: "wb-note" },
      "Click a point or a row, or use ↑ and ↓, to open a run.",
    );
  }
  const figures = [...cells.numbers]
    .filter(([, values]) => !Number.isNaN(values[row]))
    .map(([name, values]) => `${name} ${formatNumber(values[row])}`);
  return [
    html("b", {}, familyMark(cells.family.keys[row], colours), cells.strategy.at(row)),
    factList([`row ${row}`, `seed ${cells.seed.at(row)}`, ...figures]),
    html("span", { class: "wb-busy wb-note" }, "Waiting for the kernel…"),
    button("close", () => select(null)),
  ];
}

function render({ model, el }) {
  const frame = mountFrame(el, "wb-explorer");
  const link = new Link(model, frame);
  const cells = new Cells(model.get("_cells"));
  const { x, y, selected } = model.get("_scene");
  const state = { x, y, selected, rows: cells.all };
  const view = { cells, colours: model.get("_cells").colours, state, select, setAxis };
  const [scatter, rows] = [new Scatter(view), new Rows(view)];
  const [facts, problem] = [html("div", { class: "wb-chosen-cell" }), problemBox()];

  /** The view changes at once, since a busy kernel may take long to answer. */
  function update(changes) {
    const changed = Object.keys(changes).filter((name) => changes[name] !== state[name]);
    Object.assign(state, changes);
    if (changed.length === 0) return;
    const all = changed.some((name) => name !== "selected");
    for (const part of [scatter, rows]) all ? part.draw() : part.drawSelection();
    refill(facts, selectionFacts(view));
  }

  function select(row) {
    if (row !== state.selected) showProblem(problem, null);
    update({ selected: row });
    link.edit("select", { row });
  }

  function setAxis(axis, name) {
    update({ [axis]: name });
    link.edit("axis", { axis, name }, axis);
  }

  const keys = {
    ArrowUp: () => rows.move(-1),
    ArrowDown: () => rows.move(1),
    ArrowLeft: () => rows.turn(-1),
    ArrowRight: () => rows.turn(1),
    Escape: () => select(null),
  };
  Object.assign(frame, { tabIndex: 0, role: "group", ariaLabel: KEYS });
  frame.addEventListener("keydown", (event) => {
    const modified = event.ctrlKey || event.altKey || event.metaKey;
    if (modified || event.target.closest("select") || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    keys[event.key]();
  });

  refill(
    frame,
    header(cells, (filter) => update({ rows: cells.matching(filter) })),
    html("div", { class: "wb-halves" }, scatter.element, rows.element),
    facts,
    problem,
  );
  rows.draw();
  refill(facts, selectionFacts(view));
  // It reports the first size too, which is when the scatter can first be drawn.
  const observer = new ResizeObserver(() => requestAnimationFrame(() => scatter.draw()));
  observer.observe(scatter.plot);
  const unfollow = link.follow((scene, settled) => {
    if (!settled) return;
    update({ x: scene.x, y: scene.y, selected: scene.selected });
    showProblem(problem, scene.problem);
  });
  return () => {
    observer.disconnect();
    unfollow();
  };
}

export default { render };
