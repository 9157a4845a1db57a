// The entry of the inspector, the debugger and the single panels.
import { connect } from "./feed.js";
import { renderPanels } from "./panels.js";

export default () => {
  let link;
  return {
    initialize({ model }) {
      link = connect(model);
    },
    render({ model, el }) {
      model.send({ have: link.store.version });
      return renderPanels(model, el, link);
    },
  };
};
