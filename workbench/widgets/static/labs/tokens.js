// The token lab: a text's tokens, and what healing does at its end.
import { factList, html, mountFrame, panel, refill } from "../dom.js";
import { count, counted, meter, percent } from "../figures.js";
import { Editor } from "./editor.js";
import { Link } from "./link.js";
import {
  body,
  chipRow,
  labHeader,
  legend,
  note,
  problemBox,
  showProblem,
  tokenChip,
} from "./parts.js";
import { spellingLegend, spellingRows } from "./spelling.js";

const chips = (tokens, look) => tokens.map((token) => tokenChip(token, look));

function healingRows({ cut, kept, tail, rows }) {
  if (tail.length === 0) {
    const reasons = "no longer token starts with the end of this text, or that is its first token";
    return note(`Healing changes nothing here: ${reasons}.`);
  }
  const row = ({ old, count: total, new: shown }) => [
    html("dt", {}, chipRow(chips(old, "wb-healed"), "could be")),
    html(
      "dd",
      {},
      chipRow(
        chips(shown),
        total > shown.length && note(`and ${count(total - shown.length)} more`),
      ),
    ),
  ];
  return html(
    "dl",
    {},
    html("dt", {}, `takes back ${counted(tail.length, "token")}`),
    html(
      "dd",
      { class: "wb-taken" },
      chipRow(cut && "…", chips(kept, "wb-prompt"), chips(tail, "wb-healed")),
    ),
    rows.map(row),
  );
}

function continuations(name, title, rows, editor) {
  const row = ({ repeated, token, replaces, probability, adds }) => {
    const append = adds ? () => editor.append(adds) : null;
    const drawn = tokenChip(token, replaces ? "wb-healed" : "wb-sampled", append);
    return [chipRow(chips(repeated, "wb-prompt"), drawn), meter(probability)];
  };
  const list = html("div", { class: "wb-continuations" }, rows.map(row));
  const none = note("The model gives no such token a chance.");
  const hint = legend("click a token to go on with it");
  return panel(name, title, hint, body(rows.length ? list : none));
}

function render({ model, el }) {
  const header = labHeader("Token lab", model.get("_scene").facts);
  const frame = mountFrame(el, "wb-lab wb-token-lab", header);
  const link = new Link(model, frame);
  const editor = new Editor("The text", (text) => link.edit("text", { text }));
  const [counts, problem, unchanged] = [html("div"), problemBox(), note()];
  const [spelled, healed] = [body(), body()];
  const spelling = panel("spelling", "Characters, hex bytes, tokens", spellingLegend(), spelled);
  const healing = panel("healing", "Healing", unchanged, healed);
  const predictions = html("div", { class: "wb-pair" });
  const typed = body(editor.node, problem);
  editor.area.placeholder = "Type here: numbers, accents, emoji, or a space at the end";
  frame.append(panel("typed", "Text", counts, typed), spelling, healing, predictions);

  return link.follow((scene, settled) => {
    editor.show(scene.text, settled);
    showProblem(problem, scene.error);
    const sizes = Object.entries(scene.spelling?.counts ?? {});
    refill(counts, factList(sizes.map(([noun, number]) => counted(number, noun))));
    spelling.hidden = !scene.spelling;
    healing.hidden = !scene.spelling?.counts.token;
    refill(spelled, scene.spelling && spellingRows(scene.spelling));
    refill(healed, scene.healing && healingRows(scene.healing));
    const weighed = scene.model && scene.healing.tail.length > 0;
    refill(
      unchanged,
      weighed &&
        `The model writes the same tokens again with probability ${percent(scene.model.unchanged)}`,
    );
    refill(
      predictions,
      scene.model && [
        continuations("plain", "Next, without healing", scene.model.plain, editor),
        continuations("mended", "Next, with healing", scene.model.healed, editor),
      ],
    );
  });
}

export default { render };
