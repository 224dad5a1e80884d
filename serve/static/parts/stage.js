// One whole image, on which a box can be dragged.

import { make } from "../dom.js";
import { asImage } from "./pictures.js";

const MIN_DRAG = 8;

/** @param {Response} response a thumbnail @param {(box: Box) => void} choose @param {Box} [shown] */
export async function stage(response, choose, shown) {
  const [width, height] = (response.headers.get("Image-Size") ?? "").split("x").map(Number);
  const outline = make("span", { className: "box", hidden: !shown });
  const element = make("div", { className: "stage", title: "Drag a box to search for that part" }, await asImage(response), outline);
  element.style.setProperty("--aspect", `${width / height}`);

  /** @param {Box} box */
  const draw = ([left, top, right, bottom]) => {
    const shares = [top / height, 1 - right / width, 1 - bottom / height, left / width];
    outline.style.inset = shares.map((share) => `${100 * share}%`).join(" ");
  };
  /** @param {PointerEvent[]} corners @returns {Box} */
  const between = (...corners) => {
    const frame = element.getBoundingClientRect();
    const within = (/** @type {number} */ share) => Math.min(1, Math.max(0, share));
    const xs = corners.map(({ clientX }) => width * within((clientX - frame.left) / frame.width));
    const ys = corners.map(({ clientY }) => height * within((clientY - frame.top) / frame.height));
    return [Math.floor(Math.min(...xs)), Math.floor(Math.min(...ys)), Math.ceil(Math.max(...xs)), Math.ceil(Math.max(...ys))];
  };
  const reset = () => {
    element.onpointermove = element.onpointerup = null;
    outline.hidden = !shown;
    if (shown) draw(shown);
  };

  element.onpointerdown = (start) => {
    if (start.button) return;
    element.setPointerCapture(start.pointerId);
    element.onpointermove = (now) => {
      outline.hidden = false;
      draw(between(start, now));
    };
    element.onpointerup = (end) => {
      reset();
      const sides = [end.clientX - start.clientX, end.clientY - start.clientY].map(Math.abs);
      if (Math.min(...sides) >= MIN_DRAG) choose(between(start, end));
    };
  };
  element.onpointercancel = reset;
  reset();
  return { element, width, height };
}
