// A scrolling box whose content can be dragged and zoomed.
import { html } from "./dom.js";

const [MIN_ZOOM, MAX_ZOOM] = [0.02, 2.5];
const DRAG_PIXELS = 4;
export const MARGIN = 14;

export class Viewport {
  zoom = 1;
  #size = [0, 0];

  /** `onMove()` is called when another part of the content comes into view. */
  constructor(content, onMove) {
    Object.assign(this, { content, onMove });
    this.sizer = html("div", { class: "wb-sizer" }, content);
    this.element = html("div", { class: "wb-viewport" }, this.sizer);
    this.element.addEventListener("scroll", () => onMove());
    this.element.addEventListener("pointerdown", (event) => this.#drag(event));
    this.element.addEventListener("wheel", (event) => this.#pinch(event), { passive: false });
  }

  resize(width = this.#size[0], height = this.#size[1]) {
    this.#size = [width, height];
    this.sizer.style.cssText = `width:${width * this.zoom}px;height:${height * this.zoom}px`;
    this.content.style.transform = `scale(${this.zoom})`;
  }

  /** The part of the content that is in view, in its own pixels. */
  get visible() {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.element;
    const [left, top] = [(scrollLeft - MARGIN) / this.zoom, scrollTop / this.zoom];
    const [right, bottom] = [left + clientWidth / this.zoom, top + clientHeight / this.zoom];
    return { left, top, right, bottom };
  }

  /** Whether any of a box of the content is in view. */
  shows(x, y, width, height) {
    const { left, top, right, bottom } = this.visible;
    return x < right && x + width > left && y < bottom && y + height > top;
  }

  pointOf({ clientX, clientY }) {
    const { left, top } = this.sizer.getBoundingClientRect();
    return [(clientX - left) / this.zoom, (clientY - top) / this.zoom];
  }

  /** The point of the content that is under the pointer, or else at the top left, stays there. */
  zoomTo(zoom, pointer = this.#corner()) {
    const [x, y] = this.pointOf(pointer);
    const before = this.zoom;
    const { scrollLeft, scrollTop } = this.element;
    this.zoom = Math.min(MAX_ZOOM, Math.max(MIN_ZOOM, zoom));
    this.resize();
    const growth = this.zoom - before;
    this.element.scrollTo(scrollLeft + x * growth, scrollTop + y * growth);
    this.onMove();
  }

  /** The zoom at which all of the content is in view. */
  get fitting() {
    const { offsetWidth, offsetHeight } = this.element;
    const room = [offsetWidth - 2 * MARGIN, offsetHeight - MARGIN];
    return Math.min(1, room[0] / this.#size[0], room[1] / this.#size[1]);
  }

  #corner() {
    const { left, top } = this.element.getBoundingClientRect();
    return { clientX: left + MARGIN, clientY: top };
  }

  /** Scroll as little as brings a box of the content into view. The page itself stays still. */
  reveal(x, y, width, height) {
    const { left, top, right, bottom } = this.visible;
    const shift = (from, to, least, most, margin) =>
      from < least ? from - least - margin : to > most ? to - most + margin : 0;
    this.element.scrollLeft += shift(x, x + width, left, right, 80 / this.zoom) * this.zoom;
    this.element.scrollTop += shift(y, y + height, top, bottom, height) * this.zoom;
  }

  #pinch(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoomTo(this.zoom * Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 120), event);
  }

  #drag(start) {
    const box = this.element;
    const onScrollbar = start.offsetX >= box.clientWidth || start.offsetY >= box.clientHeight;
    if (start.button || start.pointerType === "touch" || (start.target === box && onScrollbar)) {
      return;
    }
    const { scrollLeft, scrollTop } = box;
    const gesture = new AbortController();
    const { signal } = gesture;
    const move = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (Math.hypot(dx, dy) > DRAG_PIXELS) box.classList.add("wb-dragging");
      if (box.classList.contains("wb-dragging")) box.scrollTo(scrollLeft - dx, scrollTop - dy);
    };
    const end = () => {
      gesture.abort();
      // The click that ends a drag comes next, and must not select.
      setTimeout(() => box.classList.remove("wb-dragging"));
    };
    window.addEventListener("pointermove", move, { signal });
    window.addEventListener("pointerup", end, { signal });
  }

  get dragging() {
    return this.element.classList.contains("wb-dragging");
  }
}
