// Building elements. Strings only ever become text nodes, so no text can act as markup.

const NO_SHORTCUTS = "data-lm-suppress-shortcuts";

function fillElement(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

/** An element. An attribute that is a function is a listener; empty children are left out. */
export function html(tag, attributes = {}, ...children) {
  return fillElement(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fillElement(node, attributes, children);
}

/** Before an element goes or is disabled. With the focus on the page, keys would be Jupyter's. */
export function rescueFocus(node) {
  if (node.contains(document.activeElement))
    node.closest(".wb-frame")?.focus({ preventScroll: true });
}

export function setEnabled(control, enabled) {
  if (!enabled) rescueFocus(control);
  control.disabled = !enabled;
}

export function refill(node, ...children) {
  rescueFocus(node);
  node.replaceChildren();
  fillElement(node, {}, children);
}

export function panel(name, title, aside, body) {
  const heading = html("div", { class: "wb-heading" }, html("b", {}, title), aside);
  return html("section", { class: `wb-panel wb-${name}` }, heading, body);
}

export function factList(facts) {
  return html(
    "div",
    { class: "wb-facts" },
    facts.map((fact) => html("span", {}, fact)),
  );
}

/** Bring a node into view within its box. Unlike scrollIntoView, this leaves the page still. */
export function scrollWithin(box, node) {
  const margin = 12;
  const outer = box.getBoundingClientRect();
  const inner = node.getBoundingClientRect();
  if (inner.top < outer.top) box.scrollTop -= outer.top - inner.top + margin;
  else if (inner.bottom > outer.bottom) box.scrollTop += inner.bottom - outer.bottom + margin;
}

export function button(label, click, attributes = {}) {
  return html("button", { class: "wb-button", type: "button", click, ...attributes }, label);
}

/** After any click in the frame, the focus is in it: on a box to type in, or else on itself. */
function holdFocus(frame) {
  const take = () => frame.focus({ preventScroll: true });
  let pointing = false;
  // JupyterLab's shortcuts match the focused element before they look at its ancestors.
  frame.addEventListener("focusin", ({ target }) => target.setAttribute(NO_SHORTCUTS, "true"));
  frame.addEventListener("pointerdown", () => {
    pointing = true;
  });
  frame.addEventListener("keydown", () => {
    pointing = false;
  });
  frame.addEventListener("change", ({ target }) => pointing && target.matches("select") && take());
  frame.addEventListener("click", ({ detail, target }) => {
    if (detail > 0 && !target.closest("input, select, textarea, label")) take();
  });
}

/** Let the notebook have Ctrl+S, which would otherwise be the browser's "save page". */
function passOnSave(event) {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  const { key, code, keyCode, ctrlKey, metaKey } = event;
  const press = { key, code, keyCode, ctrlKey, metaKey, bubbles: true, cancelable: true };
  if (!document.body.dispatchEvent(new KeyboardEvent("keydown", press))) event.preventDefault();
}

/**
 * Put a view's frame into anywidget's element. Keys pressed in it are kept from the notebook.
 * `name` is its classes, of which the last names its style sheet in assets.py.
 */
export function mountFrame(el, name, ...children) {
  const attributes = { class: `wb-frame ${name}`, [NO_SHORTCUTS]: "true" };
  const frame = html("div", attributes, children);
  frame.tabIndex = -1;
  holdFocus(frame);
  frame.addEventListener("keydown", passOnSave);
  el.classList.add("wb-widget");
  el.dataset.wbView = name.split(" ").at(-1);
  el.append(frame);
  return frame;
}
