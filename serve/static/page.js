// The frame of the page: which view is shown, and coming back to one as it was left.

import { current, go, link } from "./address.js";
import { button, byId, counted, fill, isTyping, make, select } from "./dom.js";
import { forget, undo } from "./metadata.js";
import { failure } from "./parts/notices.js";
import { clear } from "./parts/selection.js";
import { closeViewer } from "./parts/viewer.js";
import { ask, session } from "./service.js";
import { clusters, duplicates, outliers, selection } from "./views/lists.js";
import { map } from "./views/map.js";
import { review } from "./views/review.js";
import { search, searchWith } from "./views/search.js";

const VIEWS = new Map(Object.entries({ search, map, clusters, review, duplicates, outliers, selected: selection }));
const MAX_KEPT = 20;

/** By the key of their entries in the history. @type {Map<number, { content: HTMLElement, scroll: number }>} */
const kept = new Map();
let shown = { key: 0, collection: current()[1].collection };

async function show() {
  const [name, address] = current();
  const { key = Math.random(), inPlace = false } = history.state ?? {};
  const left = kept.get(shown.key);
  if (left) left.scroll = scrollY;
  if (address.collection !== shown.collection) clear();
  const visit = (shown = { key, collection: address.collection });
  history.replaceState({ key }, "");
  closeViewer();
  for (const tab of /** @type {NodeListOf<HTMLAnchorElement>} */ (document.querySelectorAll("header nav a"))) {
    tab.href = link(tab.dataset.view ?? "");
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  }

  const view = byId("view");
  view.ariaBusy = "true";
  const frame = showFrame(address.collection);
  let entry = kept.get(key);
  if (!entry) {
    forget();
    if (!inPlace) fill(view, make("div", { className: "tiles" }, ...Array.from({ length: 12 }, () => make("div", { className: "waiting" }))));
    const parts = await frame.then(() => (VIEWS.get(name) ?? search)(address)).catch((error) => [failure(error, button("Try again", retry))]);
    entry = { content: make("div", { className: VIEWS.has(name) ? name : "search" }, ...parts), scroll: inPlace ? scrollY : 0 };
    kept.set(key, entry);
    if (kept.size > MAX_KEPT) kept.delete([...kept.keys()][0]);
  }
  frame.catch(() => fill(byId("facts")));
  if (visit !== shown) return;
  fill(view, entry.content).ariaBusy = "false";
  view.focus({ preventScroll: true });
  scrollTo(0, entry.scroll);
  dispatchEvent(new Event("changed"));
}

function retry() {
  kept.delete(shown.key);
  show();
}

/** @param {string | undefined} chosen */
async function showFrame(chosen) {
  if (!session.collections.length) {
    const { collections, read_only } = await ask("collections");
    Object.assign(session, { readOnly: read_only, collections: collections.map((/** @type {Json} */ { name }) => name) });
  }
  const choice = select(session.collections.map((name) => [name]), chosen ?? "", (collection) => go(current()[0], { collection }));
  fill(byId("collection"), session.collections.length > 1 && Object.assign(choice, { ariaLabel: "Collection" }));
  // Without waiting, since on Milvus that may measure the recall.
  ask("info").then(showFacts, () => fill(byId("facts")));
}

/** @param {Json} info */
function showFacts({ model, device, precision, collection }) {
  const size = collection ? counted(collection.images, "image") : "no collection";
  const texts = [size, `${model.name} · ${model.size} px · ${device} · ${precision}`, session.readOnly && "read only"];
  fill(byId("facts"), ...texts.map((text) => text && make("span", {}, text)));
}

// Views are kept after they are left, so only the one in sight hears of keys and changes.
addEventListener("changed", () => document.querySelector("#view canvas")?.dispatchEvent(new Event("changed")));
document.onkeydown = (event) => {
  const isCommand = event.ctrlKey || event.metaKey;
  if (isCommand && event.key === "z" && !isTyping(event)) undo();
  if (isCommand || event.altKey || event.repeat || document.querySelector("dialog[open]")) return;
  document.querySelector("#view .card")?.dispatchEvent(new CustomEvent("key", { detail: event }));
};
document.onpaste = (event) => searchWith(event.clipboardData?.files[0]);
for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") searchWith(event.dataTransfer?.files[0]);
  });
}
history.scrollRestoration = "manual";
onpopstate = show;
show();
