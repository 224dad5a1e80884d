// An image at full size, with its metadata to edit.

import { go } from "../address.js";
import { asText, button, byId, fill, form, isTyping, labelled, make, suggesting } from "../dom.js";
import { fieldNames, flat, setField, typed, valuesOf } from "../metadata.js";
import { ask, call, download, session } from "../service.js";
import { failure, orToast } from "./notices.js";
import { asImage } from "./pictures.js";
import { stage } from "./stage.js";

const FIRST_SIZE = 1024;
const MAX_SIZE = 4096;
const MAX_ZOOM = 64;
const SHOWN_BY_BROWSERS = /^image\/(jpeg|png|webp|gif|avif)$/;

const dialog = /** @type {HTMLDialogElement} */ (byId("viewer"));
export const closeViewer = () => dialog.close();
dialog.onclose = () => document.body.append(byId("toast"));

/** @param {string[]} ids @param {number} position @param {Json} [carried] the options that a search from here keeps */
export function view(ids, position, carried = {}) {
  const id = ids[position];
  const step = (/** @type {number} */ by) => ids[position + by] !== undefined && view(ids, position + by, carried);
  const frame = make("div", { className: "frame" });
  const details = make("div", { className: "details" });
  const size = make("small", {});
  let zoom = 1;

  /** About a point of the frame. @param {number} factor */
  function magnify(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const { scrollLeft, scrollTop } = frame;
    factor = Math.min(MAX_ZOOM, Math.max(1, zoom * factor)) / zoom;
    frame.style.setProperty("--zoom", `${(zoom *= factor)}`);
    frame.classList.toggle("zoomed", zoom > 1);
    frame.scrollTo((scrollLeft + x) * factor - x, (scrollTop + y) * factor - y);
  }
  frame.onwheel = (event) => {
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    magnify(2 ** (-event.deltaY / 300), event.clientX - left, event.clientY - top);
  };
  /** @type {Record<string, () => void>} */
  const keys = { ArrowLeft: () => step(-1), ArrowRight: () => step(1), "+": () => magnify(2), "-": () => magnify(0.5) };
  dialog.onkeydown = (event) => void (isTyping(event) || event.ctrlKey || event.metaKey || keys[event.key]?.());

  const tools = make("div", { className: "row" },
    Object.assign(button("←", keys.ArrowLeft, "Previous"), { disabled: !position }),
    Object.assign(button("→", keys.ArrowRight, "Next"), { disabled: position === ids.length - 1 }),
    button("−", keys["-"], "Zoom out"),
    button("+", keys["+"], "Zoom in"),
    button("✕", closeViewer, "Close"));
  const actions = make("div", { className: "row" },
    button("Search from this", () => go("search", { id, ...carried })),
    !session.readOnly && button("Download", () => orToast(call("image", { id }).then((file) => download(file, id)))));
  const hint = make("small", {}, "Drag a box to search for that part.");
  fill(dialog, frame, make("aside", {}, tools, make("h2", {}, id), size, actions, hint, details), byId("toast"));
  if (!dialog.open) dialog.showModal();
  dialog.focus();

  showPicture(id, frame, size, carried).catch((error) => fill(frame, failure(error)));
  showMetadata(id, details);
}

/** @param {string} id @param {HTMLElement} frame @param {HTMLElement} size @param {Json} carried */
async function showPicture(id, frame, size, carried) {
  const search = (/** @type {Box} */ box) => go("search", { id, box: box.join(), ...carried });
  const { element, width, height } = await stage(await call("thumbnail", { id, size: FIRST_SIZE }), search);
  fill(frame, element);
  fill(size, `${width} × ${height} px`);
  const side = Math.max(width, height);
  if (side <= FIRST_SIZE || session.readOnly || !frame.isConnected) return;
  let full = await call("image", { id });
  if (!SHOWN_BY_BROWSERS.test(full.headers.get("Content-Type") ?? "")) {
    await full.body?.cancel();
    full = await call("image", { id, size: Math.min(side, MAX_SIZE) });
  }
  element.querySelector("img")?.replaceWith(await asImage(full));
}

/** @param {string} id @param {HTMLElement} details */
async function showMetadata(id, details) {
  const again = () => showMetadata(id, details);
  const set = async (/** @type {string} */ name, /** @type {unknown} */ value) => {
    await setField([id], name, value, again);
    await again();
    if (document.activeElement === document.body) dialog.focus();
  };

  /** @param {[string, unknown]} field */
  function row([name, value]) {
    const input = make("input", { value: asText(value), readOnly: session.readOnly });
    input.onchange = () => set(name, typed(input.value, [value]));
    const remove = !session.readOnly && button("✕", () => set(name, undefined), `Remove ${name}`);
    return make("div", { className: "field" }, labelled(name, input), remove);
  }
  const name = Object.assign(suggesting(fieldNames), { required: true });
  const value = Object.assign(suggesting(async () => (await valuesOf(name.value)).map(asText)), { required: true });
  const add = async () => set(name.value, typed(value.value, await valuesOf(name.value)));
  const adding = !session.readOnly && form(add, labelled("New field", name), labelled("Its value", value), make("button", {}, "Add"));
  await ask("get", { id }).then(
    ({ metadata }) => fill(details, ...flat(metadata).map(row), adding),
    (error) => fill(details, failure(error)),
  );
}
