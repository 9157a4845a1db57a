// The foot of the step panel, where one asks why and branches.
import { button, html, refill, rescueFocus, setEnabled } from "./dom.js";

const NEEDS_KERNEL = "This view knows only the candidates above. Other tokens need the model.";

export class Questions {
  /** Counts the questions, so that a late answer does not replace a newer one. */
  #turn = 0;
  #token = null;
  #hint = null;
  #isBlank = true;

  constructor(view) {
    this.view = view;
    this.answer = html("div", { class: "wb-answer", role: "status" });
    this.input = html("input", {
      class: "wb-input",
      placeholder: `try a ${view.ask ? "text" : "token"}, then Enter`,
      "aria-label": "A token or a text to ask about",
      spellcheck: "false",
      keydown: (event) => event.key === "Enter" && this.#askTyped(),
      input: () => this.clear(),
    });
    this.button = button("branch from here", () => this.branch({ token: this.#token }));
    const stop = button("Stop", () => view.ask({ kind: "stop" }), { title: "Keep what it has" });
    this.progress = html(
      "div",
      { class: "wb-branching", role: "status" },
      "Writing the branch…",
      stop,
    );
    const row = html("div", { class: "wb-try" }, this.input, view.ask && this.button);
    this.element = html("div", { class: "wb-questions" }, this.progress, this.answer, row);
    view.on("_branching", () => this.#showBranching());
    this.#showBranching();
  }

  get canBranch() {
    const { ask, store, selection } = this.view;
    return Boolean(ask) && store.runs[selection.run].replayable;
  }

  get #isBranching() {
    return Boolean(this.view.model.get("_branching")?.running);
  }

  #showBranching() {
    const error = this.view.model.get("_branching")?.error;
    if (!this.#isBranching) rescueFocus(this.progress);
    this.progress.hidden = !this.#isBranching;
    if (error) this.#say(error, { failed: true });
    else this.clear();
  }

  /** Invite a click, if the selected token has anything to branch with. */
  offer({ drawn, options }) {
    const what = options.length ? "an option" : drawn && "a candidate";
    this.#hint = this.canBranch && what && `Click ${what} to branch from it.`;
    if (this.#isBlank) this.clear();
  }

  clear() {
    this.#say(html("span", { class: "wb-note" }, !this.#isBranching && this.#hint));
    this.#isBlank = true;
  }

  #say(words, { token = null, failed = false } = {}) {
    this.#turn++;
    [this.#token, this.#isBlank] = [token, false];
    setEnabled(this.button, token !== null);
    this.answer.classList.toggle("wb-failed", failed);
    refill(this.answer, words);
  }

  async #send(question, meanwhile) {
    const { run, node } = this.view.selection;
    this.#say(html("span", { class: "wb-note" }, meanwhile));
    const turn = this.#turn;
    try {
      const answer = await this.view.ask({ ...question, run, node });
      return turn === this.#turn ? answer : null;
    } catch (error) {
      if (turn === this.#turn) this.#say(error.message, { failed: true });
      return null;
    }
  }

  async why({ token, why }) {
    if (!this.view.ask) return this.#say(why ?? NEEDS_KERNEL);
    const verdict = await this.#send({ kind: "why", token }, "Waiting for the kernel…");
    if (!verdict) return;
    const offered = verdict.canBranch && this.canBranch;
    this.#say(verdict.sentence, { token: offered ? verdict.token : null });
  }

  async branch(choice) {
    if (await this.#send({ kind: "branch", ...choice }, "Waiting for the kernel…")) this.clear();
  }

  #askTyped() {
    const { store, selection } = this.view;
    const text = this.input.value;
    if (!text || selection.node === null) return;
    const known = store.details.get(selection.node)?.candidates.find((one) => one.label === text);
    this.why(known ?? { token: text });
  }
}
