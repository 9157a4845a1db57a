// The browser's half of the conversation that labs/lab.py describes.
import { freezeWithoutKernel } from "../kernel.js";

export class Link {
  #model;
  #frame;
  #waiting = new Map();
  #ticket = null;

  constructor(model, frame) {
    this.#model = model;
    this.#frame = frame;
  }

  /** Something that must happen each time that it is asked for, such as a click. */
  act(name, values = {}) {
    this.edit(name, values, Symbol());
  }

  /** A new value, which replaces any with the same key that has not been sent yet. */
  edit(name, values, key = name) {
    this.#waiting.delete(key);
    this.#waiting.set(key, [name, values]);
    this.#send();
  }

  #send() {
    if (this.#frame.matches(".wb-frozen")) return;
    if (this.#ticket === null && this.#waiting.size > 0) {
      this.#ticket = Math.random().toString(36); // other views of this widget see the answer too
      this.#model.send({ ticket: this.#ticket, edits: [...this.#waiting.values()] });
      this.#waiting.clear();
    }
    this.#frame.setAttribute("aria-busy", this.#ticket !== null);
  }

  /**
   * Call `draw(scene, settled)` with each scene, until the function that this returns is called.
   * Unless `settled`, the user has gone on since, and the scene must not be copied into inputs.
   */
  follow(draw) {
    const update = () => {
      const scene = this.#model.get("_scene");
      if (scene.answers === this.#ticket) this.#ticket = null;
      this.#send();
      draw(scene, this.#ticket === null);
    };
    this.#model.on("change:_scene", update);
    update();
    const unwatch = freezeWithoutKernel(this.#model, this.#frame);
    return () => {
      unwatch();
      this.#model.off("change:_scene", update);
      this.#frame.remove();
    };
  }
}
