// Noticing that the kernel behind a view has been shut down or restarted.
import { html } from "./dom.js";

/** Call `onGone` once, now or later. Gives the function that stops the watch. */
export function watchKernel(model, onGone) {
  // JupyterLab tells a model of a restart, but of a shutdown only those who hold its kernel.
  const kernel = model.widget_manager?.kernel;
  const stop = () => {
    model.off("comm_live_update", gone);
    kernel?.disposed.disconnect(gone);
  };
  function gone() {
    stop();
    onGone();
  }
  // The layout is a whole model, so it knows if both came from a saved notebook.
  if (model.get("layout")?.comm_live === false || kernel?.isDisposed) queueMicrotask(onGone);
  else {
    model.on("comm_live_update", gone);
    kernel?.disposed.connect(gone);
  }
  return stop;
}

export function goneNotice(consequence) {
  const words = [html("b", {}, "The kernel has gone. "), `${consequence} Run its cell again.`];
  return html("div", { class: "wb-caveat wb-gone", role: "status" }, words);
}

/** For a view that is nothing without its kernel: then it says so, and takes no more input. */
export function freezeWithoutKernel(model, frame) {
  return watchKernel(model, () => {
    frame.prepend(goneNotice("This view can no longer change."));
    frame.classList.add("wb-frozen");
    frame.removeAttribute("aria-busy");
    for (const control of frame.querySelectorAll("button, input, select, textarea")) {
      control.disabled = true;
    }
  });
}
