// Pictures are fetched as they come into sight, and by script, since an <img> cannot send the key.

import { fill, make } from "../dom.js";
import { call } from "../service.js";

const RETRY_MS = 4000;

/** @type {WeakMap<Element, () => void>} */
const loaders = new WeakMap();
const unseen = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      unseen.unobserve(target);
      loaders.get(target)?.();
    }
  },
  { rootMargin: "400px" },
);

/** @param {string} id */
export function picture(id, size = 320) {
  const frame = make("span", { className: "picture" });
  loaders.set(frame, () =>
    call("thumbnail", { id, size })
      .then(asImage)
      .then(
        (image) => fill(frame, image),
        (error) => {
          fill(frame, make("small", {}, whyMissing(error)));
          // A drive may be mounted again, and a network may come back.
          setTimeout(() => unseen.observe(frame), error.status === 404 ? 5 * RETRY_MS : RETRY_MS);
        },
      ),
  );
  unseen.observe(frame);
  return frame;
}

/** @param {any} error */
export const whyMissing = (error) => (error.status === 404 ? "Its file is gone, or its drive is not mounted" : "Not loaded yet");

/** @param {Response} response */
export async function asImage(response) {
  const image = make("img", { alt: "", draggable: false, src: URL.createObjectURL(await response.blob()) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  return image;
}
