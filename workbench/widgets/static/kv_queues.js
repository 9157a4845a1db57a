// The engine's three queues. A run is a card, and moves between them as it is preempted.
import { html } from "./dom.js";
import { count, counted } from "./figures.js";

function card({ name, priority, sequences, tokens, waited, preemptions }) {
  const facts = [
    // A run that has not had its first turn has asked for nothing yet.
    sequences > 1
      ? `${count(sequences)} × ${count(tokens)} tokens`
      : tokens
        ? counted(tokens, "token")
        : "new",
    priority !== "0" && `priority ${priority}`,
    waited > 0 && `waited ${counted(waited, "step")}`,
  ];
  const badge =
    preemptions > 0 && html("b", { class: "wb-preempted" }, `preempted ×${preemptions}`);
  return html(
    "div",
    { class: "wb-queued" },
    html("div", { class: "wb-kv-text" }, name),
    html("div", { class: "wb-note" }, html("span", {}, facts.filter(Boolean).join(" · ")), badge),
  );
}

function column({ state, size, runs }) {
  const more = size - runs.length;
  return html(
    "div",
    { "data-queue": state },
    html("div", { class: "wb-queue-name" }, html("b", {}, state), " ", count(size)),
    runs.map(card),
    more > 0 && html("div", { class: "wb-note" }, `and ${count(more)} more`),
  );
}

/** Nothing, if no run is in the engine. */
export function queueColumns(queues) {
  return queues.some(({ size }) => size) && html("div", { class: "wb-queues" }, queues.map(column));
}
