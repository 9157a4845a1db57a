// The KV pool. A row is a sequence, and a block is stored once for all the rows that it spans.
import { oneLine, visibleText } from "./chips.js";
import { html, refill } from "./dom.js";
import { count, counted, meter, percent } from "./figures.js";
import { queueColumns } from "./kv_queues.js";
import { cutLabel } from "./labels.js";

const LETTERS_SHOWN = 9;
const CHECKPOINTS_LISTED = 8;
const CAUSES = {
  asked: "on request",
  full: "pool full",
  swapped: "preempted, swapped out",
  preempted: "preempted, to recompute",
};

function inUnits(bytes) {
  const [unit, name] = bytes >= 1e9 ? [1e9, "GB"] : bytes >= 1e6 ? [1e6, "MB"] : [1e3, "kB"];
  return `${(bytes / unit).toFixed(1)} ${name}`;
}

function memory(tokens, bytesPerToken) {
  const slots = `${count(tokens)} tokens`;
  return bytesPerToken ? `${slots}, ${inUnits(tokens * bytesPerToken)}` : slots;
}

function checkpointLine({ used, capacity, bytesEach }) {
  return [
    html("span", {}, html("i", { class: "wb-checkpoint" }), " checkpoints"),
    meter(used / capacity, `${counted(used, "recurrent state")}, ${inUnits(used * bytesEach)}`),
    html("span", { class: "wb-note" }, `of ${count(capacity)}, ${inUnits(capacity * bytesEach)}`),
  ];
}

function totals({ used, unshared, capacity, bytesPerToken, evicted, swapped, checkpoints }) {
  const line = (name, tokens, remark) => [
    html("span", {}, name),
    meter(tokens / Math.max(1, unshared, swapped), memory(tokens, bytesPerToken)),
    html("span", { class: "wb-note" }, remark),
  ];
  const saving = used ? `${(unshared / used).toFixed(1)}× as much` : "";
  const pool = `${percent(used / capacity)} of ${count(capacity)} slots; ${count(evicted)} evicted`;
  const lines = [line("used", used, pool), line("without sharing", unshared, saving)];
  if (swapped) lines.push(line("swapped out", swapped, "in host memory"));
  if (checkpoints.capacity) lines.push(checkpointLine(checkpoints));
  return html("div", { class: "wb-kv-totals" }, lines);
}

function evictionList({ evictions }) {
  const entry = ({ tokens, cause, owner, text }) =>
    html(
      "div",
      {},
      html("span", {}, counted(tokens, "token")),
      html("span", { class: owner ? "wb-preempted" : "wb-note" }, CAUSES[cause]),
      html(
        "span",
        { class: "wb-kv-text" },
        owner && html("span", { class: "wb-owner" }, `${owner}: `),
        oneLine(text),
      ),
    );
  const heading = html("b", {}, "Latest evictions");
  return (
    evictions.length > 0 && html("div", { class: "wb-evictions" }, heading, evictions.map(entry))
  );
}

function describeCheckpoints(positions) {
  if (!positions.length) return "";
  const lengths = positions.map((position) => count(position + 1));
  if (lengths.length === 1) return ` A checkpoint after ${counted(positions[0] + 1, "token")}.`;
  const last = lengths.pop();
  if (lengths.length > CHECKPOINTS_LISTED) lengths.splice(CHECKPOINTS_LISTED, Infinity, "…");
  return ` Checkpoints after ${lengths.join(", ")} and ${last} tokens.`;
}

function describeBlock(block, picture) {
  const { start, tokens, sharers, text, checkpoints } = block;
  const [first, end] = block.rows;
  const rows = picture.rows.slice(first, end);
  const names = rows.map((row) => row.name).filter(Boolean);
  const listed = names.slice(0, 6);
  const others = sharers - listed.length;
  if (others) listed.push(`${count(others)} ${listed.length ? "more" : "of other calls"}`);
  const who = sharers > 1 ? `shared by ${count(sharers)} sequences` : "held by one sequence";
  const size = `From position ${count(start)}: ${memory(tokens, picture.bytesPerToken)}`;
  const quote = html("div", { class: "wb-kv-text" }, oneLine(text));
  return [`${size}, ${who} (${listed.join(", ")}).${describeCheckpoints(checkpoints)}`, quote];
}

/** `onRow(name)` is called on a click on a named row. */
export function kvDiagram(picture, onRow = null) {
  const { rows, blocks, hidden, bytesPerToken } = picture;
  // A column for each stretch between two blocks' edges: by its tokens, but wide enough to name.
  const starts = [0, ...blocks.map(({ start, tokens }) => start + tokens)];
  const edges = [...new Set([...starts, ...rows.flatMap((row) => [row.cached, row.length])])];
  edges.sort((one, other) => one - other);
  const widths = edges.slice(1).map((edge, index) => `minmax(auto,${edge - edges[index]}fr)`);
  const place = (start, tokens, first, end) =>
    `grid-area:${first + 1}/${edges.indexOf(start) + 1}/${end + 1}/${edges.indexOf(start + tokens) + 1}`;
  const hint = "A block is stored once for all the rows that it spans. Point at one to read it.";
  const detail = html("div", { class: "wb-kv-detail" }, html("span", { class: "wb-note" }, hint));

  const block = (one) => {
    const shared = one.sharers > 1;
    const words = one.text.trim()
      ? oneLine(one.text)
      : one.text
        ? visibleText(one.text)
        : "an image";
    const letters = Math.max(shared ? 3 : 1, Math.min(LETTERS_SHOWN, words.trim().length));
    const attributes = {
      class: `wb-block${shared ? " wb-shared" : ""}`,
      style: `${place(one.start, one.tokens, ...one.rows)};--letters:${letters}`,
      pointerenter: () => refill(detail, describeBlock(one, picture)),
    };
    const label = html(
      "span",
      {},
      html("span", {}, words),
      shared && html("b", {}, `×${count(one.sharers)}`),
    );
    const mark = (position) =>
      html("i", {
        class: "wb-checkpoint",
        style: `--at:${(position + 1 - one.start) / one.tokens}`,
      });
    return html("div", attributes, label, one.checkpoints.map(mark));
  };
  // A sequence's last token has no KV until another follows it.
  const missing = ({ cached, length }, index) => {
    const style = place(cached, length - cached, index, index + 1);
    const label = html("span", {}, "not in the pool");
    return length > cached + 1 && html("div", { class: "wb-block wb-missing", style }, label);
  };
  const name = (row) => {
    const click = row.name && onRow && (() => onRow(row.name));
    const attributes = { class: row.name ? null : "wb-note", "data-name": row.name, click };
    const [first = "", last = ""] = row.words.map((part) => oneLine(part) || "an image");
    const words = last ? `“${first.trimStart()} …${last}”` : `“${first.trim()}”`;
    const title = row.name ? null : `From another call: ${words}`;
    return html(
      "div",
      { ...attributes, title },
      row.name ?? cutLabel(words, last ? words.length - last.length - 1 : 0),
    );
  };

  const names = html("div", { class: "wb-kv-names" }, rows.map(name));
  const area = html(
    "div",
    { class: "wb-kv-area", style: `grid-template-columns:${widths.join(" ")}` },
    blocks.map(block),
    rows.map(missing),
  );
  const note = (text) => html("div", { class: "wb-note" }, text);
  const withoutKV = picture.checkpoints.capacity
    ? "This model has no attention layers, and no KV"
    : "This model's runner keeps no KV in the pool";
  return [
    totals(picture),
    !bytesPerToken && note(`${withoutKV}, so only tokens count.`),
    rows.length
      ? [html("div", { class: "wb-kv-rows" }, names, area), detail]
      : note("The pool is empty."),
    hidden > 0 && note(`${count(hidden)} older sequences are counted, but not drawn.`),
    queueColumns(picture.queues),
    evictionList(picture),
  ];
}
