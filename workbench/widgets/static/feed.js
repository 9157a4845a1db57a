// The line to the kernel: deltas come down it, and questions go up.
import { Store } from "./store.js";

/** To be called from a widget's `initialize`, before which anywidget holds its messages back. */
export function connect(model) {
  const store = new Store(JSON.parse(model.get("_first")));
  // Every open page hears every answer.
  const page = Math.random().toString(36).slice(2);
  const waiting = new Map();
  let asked = 0;

  model.on("msg:custom", ({ delta, to, answer, error }) => {
    if (delta && (delta.reset || delta.version === store.version + 1)) store.apply(delta);
    const promise = waiting.get(to);
    waiting.delete(to);
    if (error === undefined) promise?.resolve(answer);
    else promise?.reject(new Error(error));
  });

  function ask(question) {
    const id = `${page}-${asked++}`;
    return new Promise((resolve, reject) => {
      waiting.set(id, { resolve, reject });
      model.send({ id, ...question });
    });
  }

  /** A page that was loaded again has missed the deltas. There is no answer unless it has. */
  const catchUp = () => ask({ have: store.version }).catch(() => {});

  return { store, ask, catchUp };
}
