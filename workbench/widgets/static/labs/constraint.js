// The constraint lab: puts its panels together, and fills them from each scene.
import { button, html, mountFrame, panel, refill } from "../dom.js";
import { nextFacts, tokenCount, tokenLists } from "./allowed.js";
import { automatonPicture, centreCurrent } from "./automaton.js";
import { Editor } from "./editor.js";
import { Link } from "./link.js";
import {
  body,
  labHeader,
  legend,
  note,
  problemBox,
  queryBox,
  setValue,
  showProblem,
} from "./parts.js";

const SIGNS = { complete: "✓", incomplete: "…" };

function sourcePanel({ kinds }, link) {
  let kind;
  const editor = new Editor("The constraint's source", (source) =>
    link.edit("source", { kind, source }, `source ${kind}`),
  );
  const [tabs, problem] = [html("div", { class: "wb-tabs" }), problemBox()];
  const cautions = html("div", { role: "status" });
  const tab = ([name, title]) =>
    button(title, () => link.act("kind", { kind: name }), { "data-kind": name });
  tabs.append(...kinds.map(tab));
  function draw(scene, settled) {
    if (settled) kind = scene.kind;
    tabs.append(...scene.kinds.slice(tabs.children.length).map(tab));
    for (const own of tabs.children) own.setAttribute("aria-pressed", own.dataset.kind === kind);
    editor.area.readOnly = kind === "given";
    editor.show(scene.source, settled, scene.error?.span);
    showProblem(problem, scene.error?.problem);
    const caution = (words) =>
      html("div", { class: "wb-caveat" }, html("b", {}, "Warning: "), words);
    refill(cautions, scene.cautions?.map(caution));
  }
  return { node: panel("source", "Constraint", tabs, body(editor.node, problem, cautions)), draw };
}

function textPanel(link) {
  let kind;
  const write = (text) => link.edit("text", { kind, text }, `text ${kind}`);
  const editor = new Editor("The text so far", write);
  const [status, partial, problem] = [html("b", { class: "wb-status" }), note(), problemBox()];
  const clear = button("Clear", () => {
    editor.area.value = "";
    editor.append("");
  });
  function draw(scene, settled) {
    const { verdict, next } = scene;
    if (settled) kind = scene.kind;
    const ghost = verdict?.problem || scene.partial ? "" : next?.forced;
    editor.area.placeholder = ghost ? "" : "Type here, or click an allowed token";
    editor.show(scene.text, settled, verdict?.span, ghost);
    status.hidden = !verdict;
    status.dataset.status = verdict?.status;
    refill(status, verdict && `${SIGNS[verdict.status] ?? "✕"} ${verdict.status}`);
    partial.hidden = !scene.partial;
    refill(partial, `Then ${scene.partial}, the start of a character.`);
    showProblem(problem, verdict?.problem);
  }
  const aside = legend(status, clear);
  return { node: panel("typed", "Text", aside, body(editor.node, partial, problem)), draw };
}

function automatonPanel() {
  const [box, key] = [body(), legend()];
  const node = panel("automaton", "Automaton", key, box);
  // The first scene comes before the widget is on the page, where nothing can be measured.
  const observer = new ResizeObserver(() => centreCurrent(box));
  observer.observe(box);
  function draw({ automaton }) {
    node.hidden = !automaton;
    if (!automaton) return;
    const { scrollLeft, scrollTop } = box;
    const cut = automaton.states.some((state) => state.unexplored);
    refill(key, `● the text is here   ◎ it may end here${cut ? "   … not drawn further" : ""}`);
    refill(box, automatonPicture(automaton));
    box.scrollTo(scrollLeft, scrollTop);
    centreCurrent(box);
  }
  return { node, draw, close: () => observer.disconnect() };
}

function resultPanels(link) {
  const query = queryBox("Search, or ask why a token is refused", link);
  const [facts, total, lists] = [body(), html("div", { class: "wb-total" }), html("div")];
  const where = legend();
  const automaton = automatonPanel();
  function ask({ id, label }) {
    // An id is exact where a label is not: it may hold white space or escapes.
    query.value = /^ ?[^\s\\]+$/.test(label) ? label : `#${id}`;
    query.dispatchEvent(new Event("input"));
  }
  const hint = legend("click a token to append it");
  const search = html("div", { class: "wb-search" }, total, query);
  const node = html(
    "div",
    { class: "wb-results" },
    automaton.node,
    panel("next", "What may come next", where, facts),
    panel("mask", "Allowed tokens", hint, body(search, lists)),
  );
  function draw(scene, settled) {
    // Half-typed sources are mostly wrong. The last results stay, greyed, so the page holds still.
    node.inert = Boolean(scene.error);
    node.hidden = node.inert && !facts.hasChildNodes();
    if (scene.error) return;
    if (settled) setValue(query, scene.query);
    automaton.draw(scene);
    refill(where, scene.verdict.status === "refused" && "before the refused part");
    refill(facts, nextFacts(scene.next, link));
    refill(total, tokenCount(scene.tokens));
    refill(lists, tokenLists(scene.tokens, link, ask));
  }
  return { node, draw, close: automaton.close };
}

function render({ model, el }) {
  const first = model.get("_scene");
  const frame = mountFrame(
    el,
    "wb-lab wb-constraint-lab",
    labHeader("Constraint lab", first.facts),
  );
  const link = new Link(model, frame);
  const [source, text, results] = [sourcePanel(first, link), textPanel(link), resultPanels(link)];
  frame.append(html("div", { class: "wb-workspace" }, source.node, text.node, results.node));
  const stop = link.follow((scene, settled) => {
    for (const part of [source, text, results]) part.draw(scene, settled);
  });
  return () => {
    results.close();
    stop();
  };
}

export default { render };
