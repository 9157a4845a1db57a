// Asks the kernel for new pictures: one question at a time, and only while somebody can see them.

const MIN_PAUSE_MS = 250;
const MAX_PAUSE_MS = 3000;
// A picture holds the engine up, so a slow answer is followed by a longer pause.
const PAUSE_IN_ANSWERS = 5;

/** Gives the function that ends it. */
export function followEngine(model, element) {
  // Every view on every open page hears every answer.
  const name = Math.random().toString(36).slice(2);
  let [inSight, asked, timer] = [false, null, null];

  function poll() {
    if (element.matches(".wb-frozen")) return;
    if (asked !== null || !inSight || document.hidden || !model.get("_busy")) return;
    asked = performance.now();
    model.send({ poll: name });
  }

  function hear({ to }) {
    if (to !== name) return;
    const pause = Math.min(MAX_PAUSE_MS, PAUSE_IN_ANSWERS * (performance.now() - asked));
    const again = () => {
      asked = null;
      poll();
    };
    timer = setTimeout(again, Math.max(MIN_PAUSE_MS, pause));
  }

  const observer = new IntersectionObserver((entries) => {
    inSight = entries.at(-1).isIntersecting;
    poll();
  });
  observer.observe(element);
  model.on("msg:custom", hear);
  model.on("change:_busy", poll);
  document.addEventListener("visibilitychange", poll);
  return () => {
    clearTimeout(timer);
    observer.disconnect();
    model.off("msg:custom", hear);
    model.off("change:_busy", poll);
    document.removeEventListener("visibilitychange", poll);
  };
}
