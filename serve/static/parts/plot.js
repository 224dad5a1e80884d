// Points on a canvas, to pan, zoom and draw round. They are written as pixels, which keeps 100,000 smooth.

import { make } from "../dom.js";
import { call } from "../service.js";
import { selected } from "./selection.js";

const CELL = 56; // px, of a thumbnail
const MAX_WITH_THUMBNAILS = 1500; // points in sight
const MAX_KEPT = 4000;
const MAX_LOADING = 6;
const MAX_ZOOM = 4096;
const NEAR = 12; // px

/**
 * @param {{ id: string, x: number, y: number }[]} points
 * @param {number[]} colours as 0xRRGGBB
 * @param {{ open: (id: string) => void, circle: (ids: string[]) => void }} on
 */
export function plot(points, colours, on) {
  const canvas = make("canvas", { ariaLabel: "The map", role: "img" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [xs, ys] = [Float32Array.from(points, ({ x }) => x), Float32Array.from(points, ({ y }) => y)];
  const [screenXs, screenYs] = [xs.slice(), ys.slice()];
  const camera = { x: 0, y: 0, zoom: 1 };
  /** Null while it loads, or if it cannot. @type {Map<number, ImageBitmap | null>} */
  const thumbnails = new Map();
  /** @type {Map<number, PointerEvent>} */
  const pointers = new Map();
  /** @type {number[][]} */
  let lasso = [];
  /** @type {number[]} */
  let pictured = [];
  let pixels = new ImageData(1, 1);
  let inks = new Uint32Array();
  let [frame, loading, travelled] = [0, 0, 0];
  const state = { canvas, circling: false, magnify, recolour };

  const scale = () => (camera.zoom * Math.min(canvas.clientWidth, canvas.clientHeight)) / 2.2;
  const redraw = () => void (frame ||= requestAnimationFrame(draw));

  function recolour() {
    // An ImageData's bytes, read as little-endian words.
    inks = Uint32Array.from(colours, (rgb, n) => {
      const alpha = selected.size && !selected.has(points[n].id) ? 0x38 : 0xff;
      return (alpha << 24) | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16);
    });
    redraw();
  }

  function draw() {
    frame = 0;
    const ratio = Math.min(2, devicePixelRatio);
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.max(1, Math.round(side * ratio)));
    if (pixels.width !== width || pixels.height !== height) {
      pixels = new ImageData((canvas.width = width), (canvas.height = height));
    }
    const words = new Uint32Array(pixels.data.buffer).fill(0);
    const side = Math.round(ratio * Math.min(6, Math.max(2, scale() / 1.2 / Math.sqrt(points.length))));
    const [factor, midX, midY] = [scale(), canvas.clientWidth / 2, canvas.clientHeight / 2];
    const inSight = [];
    for (let n = 0; n < points.length; n++) {
      const left = ((screenXs[n] = (xs[n] - camera.x) * factor + midX) * ratio - side / 2) | 0;
      const top = ((screenYs[n] = (ys[n] - camera.y) * factor + midY) * ratio - side / 2) | 0;
      if (left < 0 || top < 0 || left + side > width || top + side > height) continue;
      if (inSight.length <= MAX_WITH_THUMBNAILS) inSight.push(n);
      for (let row = top * width + left, end = row + side * width; row < end; row += width) {
        for (let pixel = row; pixel < row + side; pixel++) words[pixel] = inks[n];
      }
    }
    context.putImageData(pixels, 0, 0);
    context.setTransform(ratio, 0, 0, ratio, 0, 0);
    const isClose = inSight.length <= MAX_WITH_THUMBNAILS && (camera.zoom >= 2 || points.length <= 100);
    pictured = isClose ? apart(inSight) : [];
    pictured.forEach(drawThumbnail);
    canvas.dataset.thumbnails = `${pictured.filter((n) => thumbnails.get(n)).length}`;
    context.beginPath();
    for (const [x, y] of lasso) context.lineTo(x, y);
    Object.assign(context, { strokeStyle: getComputedStyle(canvas).color, lineWidth: 2, globalAlpha: 1 }).stroke();
  }

  /** Those that do not cover an earlier one. @param {number[]} all */
  const apart = (all) =>
    all.reduce((kept, n) => {
      if (!kept.some((m) => Math.max(Math.abs(screenXs[n] - screenXs[m]), Math.abs(screenYs[n] - screenYs[m])) < CELL)) kept.push(n);
      return kept;
    }, /** @type {number[]} */ ([]));

  /** @param {number} n */
  function drawThumbnail(n) {
    const image = thumbnails.get(n);
    if (image === undefined && loading < MAX_LOADING) load(n);
    if (!image) return;
    const [width, height] = [image.width, image.height].map((side) => (side * (CELL - 8)) / Math.max(image.width, image.height));
    const [left, top] = [screenXs[n] - width / 2, screenYs[n] - height / 2];
    context.globalAlpha = (inks[n] >>> 24) / 255;
    context.fillStyle = cssColour(colours[n]);
    context.fillRect(left - 2, top - 2, width + 4, height + 4);
    context.drawImage(image, left, top, width, height);
  }

  /** @param {number} n */
  async function load(n) {
    if (thumbnails.size > MAX_KEPT) thumbnails.clear();
    thumbnails.set(n, null);
    loading++;
    try {
      thumbnails.set(n, await createImageBitmap(await (await call("thumbnail", { id: points[n].id, size: 96 })).blob()));
    } catch {
      setTimeout(() => thumbnails.delete(n), 10_000);
    }
    loading--;
    if (canvas.isConnected) redraw();
  }

  /** About a point of the canvas. @param {number} factor */
  function magnify(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const before = scale();
    camera.zoom = Math.min(MAX_ZOOM, Math.max(1, camera.zoom * factor));
    camera.x += (x - canvas.clientWidth / 2) * (1 / before - 1 / scale());
    camera.y += (y - canvas.clientHeight / 2) * (1 / before - 1 / scale());
    redraw();
  }

  /** @param {PointerEvent} event */
  function openNearest({ offsetX, offsetY }) {
    const distance = (/** @type {number} */ n) => Math.hypot(screenXs[n] - offsetX, screenYs[n] - offsetY);
    const nearest = xs.reduce((best, _, n) => (distance(n) < distance(best) ? n : best), 0);
    const chosen = pictured.find((n) => distance(n) < CELL / 2) ?? (distance(nearest) < NEAR ? nearest : undefined);
    if (chosen !== undefined) on.open(points[chosen].id);
  }

  canvas.onwheel = (event) => {
    event.preventDefault();
    magnify(2 ** (-event.deltaY / 300), event.offsetX, event.offsetY);
  };
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    travelled = 0;
    lasso = (state.circling || event.shiftKey) && pointers.size === 1 ? [[event.offsetX, event.offsetY]] : [];
  };
  canvas.onpointermove = (event) => {
    const last = pointers.get(event.pointerId);
    if (!last) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find((each) => each !== event);
    travelled += gap(last, event);
    if (lasso.length) lasso.push([event.offsetX, event.offsetY]);
    else if (other) magnify(gap(other, event) / gap(other, last), other.offsetX, other.offsetY);
    else [camera.x, camera.y] = [camera.x - (event.clientX - last.clientX) / scale(), camera.y - (event.clientY - last.clientY) / scale()];
    redraw();
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    if (lasso.length > 2) on.circle(points.filter((_, n) => isInside(screenXs[n], screenYs[n], lasso)).map(({ id }) => id));
    else if (travelled < 4 && event.type === "pointerup") openNearest(event);
    lasso = [];
    redraw();
  };
  new ResizeObserver(redraw).observe(canvas);
  recolour();
  return state;
}

/** @param {number} rgb */
export const cssColour = (rgb) => `#${rgb.toString(16).padStart(6, "0")}`;

/** @param {PointerEvent} a @param {PointerEvent} b */
const gap = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

/** A ray from inside crosses the outline an odd number of times. @param {number} x @param {number} y @param {number[][]} outline */
function isInside(x, y, outline) {
  let inside = false;
  for (let n = 0, last = outline[outline.length - 1]; n < outline.length; last = outline[n++]) {
    const now = outline[n];
    if (now[1] > y !== last[1] > y && x < now[0] + ((y - now[1]) * (last[0] - now[0])) / (last[1] - now[1])) inside = !inside;
  }
  return inside;
}
