// What a constraint allows next: in its own terms, and as tokens.
import { visibleLabel } from "../chips.js";
import { button, html } from "../dom.js";
import { count, counted, percent } from "../figures.js";
import { chipRow, note, tokenChip } from "./parts.js";

function row(name, ...content) {
  return [html("dt", {}, name), html("dd", { "data-fact": name }, content)];
}

export function nextFacts({ expected, place, may_end, forced, forced_tokens }, link) {
  const options = [
    ...expected.map((option) =>
      html("span", { class: "wb-terminal" }, /^["'[]/.test(option) ? visibleLabel(option) : option),
    ),
    ...(may_end ? [html("span", { class: "wb-terminal wb-end" }, "the end of the text")] : []),
  ];
  const text = html("span", { class: "wb-forced-text" }, visibleLabel(forced));
  const tokens = forced_tokens.map((token) => tokenChip(token, "wb-forced"));
  const held = "None yet: a longer token could reach past the end of the forced text.";
  return html(
    "dl",
    {},
    row("expected", options.length ? chipRow(options) : note("Nothing.")),
    place && row("where", place),
    row(
      "forced",
      forced
        ? chipRow(
            text,
            button("Append", () => link.act("force")),
          )
        : note("Nothing."),
    ),
    forced && row("as tokens", tokens.length ? chipRow(tokens) : note(held)),
  );
}

export function tokenCount({ count: allowed, size }) {
  const share = `of ${counted(size, "token")} (${percent(allowed / size)})`;
  return [html("b", { class: "wb-count" }, count(allowed)), html("span", {}, share)];
}

export function tokenLists(tokens, link, ask) {
  const { allowed, matches, refused, refused_matches, verdict } = tokens;
  const more = (all, shown) => all > shown.length && note(`and ${count(all - shown.length)} more`);
  const append = (token) => (token.control ? null : () => link.act("append", { token: token.id }));
  return [
    verdict &&
      html(
        "div",
        { class: "wb-verdict", "data-allowed": String(verdict.allowed) },
        html("b", {}, verdict.allowed ? "✓ " : "✕ "),
        verdict.sentence,
      ),
    html(
      "div",
      { class: "wb-chips wb-allowed-list" },
      allowed.map((token) => tokenChip(token, "wb-allowed", append(token))),
      more(matches, allowed),
      matches === 0 && note(verdict ? "No allowed token holds that." : "No token is allowed."),
    ),
    refused.length > 0 &&
      html(
        "div",
        { class: "wb-chips wb-refused-list" },
        note("Refused; click one for the reason:"),
        refused.map((token) => tokenChip(token, "wb-refused", () => ask(token))),
        more(refused_matches, refused),
      ),
  ];
}
