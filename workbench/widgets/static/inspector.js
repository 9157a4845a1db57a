// The entry of the inspector, the debugger and the single panels.
import { connect } from "./feed.js";
import { goneNotice, watchKernel } from "./kernel.js";
import { LocalModel } from "./local_model.js";
import { renderPanels } from "./panels.js";

const KEPT_WITHOUT_KERNEL = ["_panel", "_place", "_snapshot_class", "colour_by"];

export default () => {
  let link;
  return {
    initialize({ model }) {
      link = connect(model);
    },
    render({ model, el }) {
      let remove = renderPanels(model, el, link);
      const unwatch = watchKernel(model, () => {
        const state = Object.fromEntries(
          KEPT_WITHOUT_KERNEL.map((name) => [name, model.get(name)]),
        );
        const notice = goneNotice("The run can be read, but not branched or asked about.");
        remove();
        remove = renderPanels(new LocalModel(state), el, { store: link.store, ask: null }, notice);
      });
      link.catchUp();
      return () => {
        unwatch();
        remove();
      };
    },
  };
};
