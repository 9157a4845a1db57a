// The entry of the KV view of a model.
import { button, html, mountFrame, refill } from "./dom.js";
import { freezeWithoutKernel } from "./kernel.js";
import { kvDiagram } from "./kv_diagram.js";
import { followEngine } from "./kv_follow.js";

function render({ model, el }) {
  const name = html("span", { class: "wb-facts" });
  const toggle = () => {
    model.set("follow", !model.get("follow"));
    model.save_changes();
  };
  const follow = button("follow", toggle, { title: "Keep up with the engine while it works" });
  const refresh = button("refresh", () => model.send({}));
  const tools = html("div", { class: "wb-tools" }, follow, refresh);
  const header = html("div", { class: "wb-header" }, html("b", {}, "KV cache"), name, tools);
  const box = html("div", { class: "wb-body wb-kv-body" });
  const frame = mountFrame(el, "wb-kv-view", header, box);
  const draw = () => {
    const picture = model.get("_picture");
    const rows = () => box.querySelector(".wb-kv-rows");
    const top = rows()?.scrollTop;
    const problem = picture.problem && html("div", { class: "wb-note" }, picture.problem);
    refill(name, picture.model);
    refill(box, problem || kvDiagram(picture));
    rows()?.scrollTo({ top });
  };
  const press = () => follow.setAttribute("aria-pressed", model.get("follow"));
  model.on("change:_picture", draw);
  model.on("change:follow", press);
  draw();
  press();
  const unfollow = followEngine(model, frame);
  const unwatch = freezeWithoutKernel(model, frame);
  return () => {
    unwatch();
    unfollow();
    model.off("change:_picture", draw);
    model.off("change:follow", press);
    frame.remove();
  };
}

export default { render };
