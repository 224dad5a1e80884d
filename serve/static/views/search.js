// Searching from a file, a stored image, a part of either, or marks alone.

import { change, current, go } from "../address.js";
import { button, counted, fill, form, labelled, make } from "../dom.js";
import { filterPanel, parseFilter } from "../parts/filter.js";
import { listing, paged } from "../parts/listing.js";
import { failure, notice, toast } from "../parts/notices.js";
import { picture, whyMissing } from "../parts/pictures.js";
import { stage } from "../parts/stage.js";
import { tile } from "../parts/tile.js";
import { view } from "../parts/viewer.js";
import { ask, call } from "../service.js";

const MAX_RESULTS = 10_000;
const MARKS = { like: "More like this", unlike: "Less like this" };

/** The files that were searched with since the page was loaded. @type {Map<string, File>} */
const uploads = new Map();

/** @param {File | undefined} file */
export async function searchWith(file) {
  if (!file) return;
  const [name, address] = current();
  const upload = Math.random().toString(36).slice(2);
  try {
    // A copy, since the file may be moved or deleted before the next page is asked for.
    uploads.set(upload, new File([await file.arrayBuffer()], file.name));
  } catch {
    return toast(`${file.name} cannot be read: has it been moved or deleted?`);
  }
  const isAskedFor = address.file === file.name && !uploads.has(address.upload);
  const { filter, min_score } = name === "search" ? address : /** @type {Address} */ ({});
  go("search", { ...(isAskedFor && address), filter, min_score, upload, file: file.name });
}

/** @type {View} */
export async function search(address) {
  const image = uploads.get(address.upload);
  const marks = { like: JSON.parse(address.like ?? "[]"), unlike: JSON.parse(address.unlike ?? "[]") };
  const asks = address.id || image || marks.like.length || marks.unlike.length;
  const shown = address.upload && !image ? askAgain(address.file) : asks ? results(address, image, marks) : starters(address);
  const content = await shown.catch((error) => [failure(error, button("Try again", () => change({})))]);
  return [panel(address, image, marks), make("div", { className: "content" }, ...content)];
}

/** @param {string} name */
const askAgain = async (name) => [notice("Choose the file again", `This search was from ${name}, and a browser forgets files when it reloads.`)];

/** @param {Address} address @param {File | undefined} image @param {Record<string, string[]>} marks */
async function results({ id, filter, min_score, box }, image, marks) {
  const query = { id, image, box, ...marks, filter: parseFilter(filter), min_score, exclude: id ? [id] : [] };
  const marking = (/** @type {string} */ marked) =>
    Object.entries(MARKS).map(([kind, name]) =>
      Object.assign(button(kind === "like" ? "✓" : "✕", () => toggle(marks, kind, marked), name), { ariaPressed: `${marks[kind].includes(marked)}` }));
  return listing({
    title: "Nearest neighbours",
    draw: (item) => tile(item, { filter, min_score }, ...marking(item.id)),
    empty: ["No image matches", filter || min_score ? "Loosen the filter or the least score." : "There is no other image in the collection."],
    async load(offset, limit) {
      const k = Math.min(limit, MAX_RESULTS - offset);
      const { results: items, notes } = await ask("search", {}, { ...query, offset, k });
      return { items, notes, more: items.length === limit, summary: "Choose one to search from it, or mark some with ✓ and ✕." };
    },
    csv: (k) => call("search", {}, { ...query, k, format: "csv" }),
  });
}

/** @param {Record<string, string[]>} marks @param {string} kind @param {string} id */
function toggle(marks, kind, id) {
  const lists = Object.entries(marks).map(([name, ids]) => {
    const listed = name === kind && !ids.includes(id) ? [...ids, id] : ids.filter((other) => other !== id);
    return [name, listed.length ? JSON.stringify(listed) : ""];
  });
  change(Object.fromEntries(lists));
}

/** @param {Address} address */
const starters = ({ filter, min_score }) =>
  listing({
    title: "Start from any image",
    draw: (item) => tile(item, { filter, min_score }),
    empty: filter ? ["No image matches", "Loosen the filter."] : ["The collection is empty", "Add a folder with `lookalike-index add IMAGES`."],
    ...paged("images", { filter }, "images", (total) => `Bring your own, or take one of ${counted(total, "image")}${filter ? " that pass the filter" : ""}.`),
  });

/** @param {Address} address @param {File | undefined} image @param {Record<string, string[]>} marks */
function panel({ id, box, filter, min_score = "" }, image, marks) {
  const preview = make("div", { className: "preview", hidden: !(id || image) });
  if (id || image) {
    const drawn = /** @type {Box | undefined} */ (box?.split(",").map(Number));
    (image ? call("preview", {}, { image, size: 640 }) : call("thumbnail", { id, size: 640 }))
      .then((response) => stage(response, (chosen) => change({ box: chosen.join() }), drawn))
      .then(({ element }) => fill(preview, element), (error) => fill(preview, make("small", {}, image ? "No preview" : whyMissing(error))));
  }
  const chooser = make("input", { type: "file", className: "unseen", onchange: () => searchWith(chooser.files?.[0]).then(() => (chooser.value = "")) });
  const least = make("input", { type: "number", min: "-1", max: "1", step: "any", placeholder: "any", value: min_score });
  const marked = Object.entries(marks).flatMap(([kind, ids]) =>
    ids.map((each) => make("button", { className: kind, title: each, ariaLabel: `Unmark ${each}`, onclick: () => toggle(marks, kind, each) }, picture(each, 96))));
  return make("aside", { className: "query" },
    preview,
    make("div", { className: "about" },
      (id || image) && make("strong", {}, id ?? image?.name),
      (id || image) && make("div", { className: "row" },
        id && button("View", () => view([id], 0, { filter, min_score })),
        box ? button("Whole image", () => change({ box: "" })) : make("small", {}, "Drag a box on it.")),
      make("label", { className: "drop" }, chooser, make("b", {}, "Choose an image"), make("span", {}, ", drop one here or paste it"))),
    marked.length > 0 && make("div", { className: "marks" }, ...marked),
    filterPanel(filter, form(() => change({ min_score: least.value }), labelled("Least score", least), make("button", {}, "Set"))));
}
