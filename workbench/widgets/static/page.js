// The entry of an exported page, which has the data in it and no kernel behind it.
import { LocalModel } from "./local_model.js";
import { renderPanels } from "./panels.js";
import { Store } from "./store.js";

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const state = await unpack(document.getElementById("data").textContent);
const main = document.querySelector("main");
main.replaceChildren();
renderPanels(new LocalModel(state), main, { store: new Store(state._first), ask: null });
