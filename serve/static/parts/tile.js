// An image in a list.

import { link } from "../address.js";
import { asText, button, fill, make } from "../dom.js";
import { flat, metadataOf } from "../metadata.js";
import { picture } from "./pictures.js";
import { choose, selected } from "./selection.js";
import { view } from "./viewer.js";

/** @type {WeakMap<Element, { item: Item, update: () => void }>} */
const tiles = new WeakMap();
/** Where a range of ticks begins. @type {string | undefined} */
let lastTicked;

const inView = () => [...document.querySelectorAll("#view .tile")].flatMap((element) => tiles.get(element) ?? []);
export const idsInView = () => inView().map(({ item }) => item.id);

addEventListener("changed", () => inView().forEach(({ update }) => update()));

/** @param {Item} item @param {Json} [carried] the options that a search from it keeps @param {...Child} actions */
export function tile(item, carried = {}, ...actions) {
  const { id, score, novelty } = item;
  const [name = id, ...folders] = id.split("/").filter(Boolean).reverse();
  const details = make("small", {});
  const tick = make("input", { type: "checkbox", ariaLabel: `Select ${name}`, onclick: (event) => ticked(id, tick.checked, event.shiftKey) });
  const figure = novelty ?? score;
  const anchor = make("a", { href: link("search", { id, ...carried }) },
    picture(id),
    make("span", { className: "caption" }, make("span", {}, name), details));
  const enlarge = button("⤢", () => view(idsInView(), idsInView().indexOf(id), carried), `View ${name}`);
  const element = make("div", { className: "tile" },
    anchor,
    figure !== undefined && make("span", { className: "score" }, figure.toFixed(3)),
    tick,
    make("div", { className: "actions" }, ...actions, enlarge));

  function update() {
    const fields = flat(metadataOf(item) ?? {}).map(([field, value]) => `${field}: ${asText(value)}`);
    fill(details, item.note ?? (fields.join(" · ") || folders.toReversed().join("/")));
    anchor.title = [id, item.note ?? [], fields].flat().join("\n");
    tick.checked = selected.has(id);
  }
  update();
  tiles.set(element, { item, update });
  return element;
}

/** @param {string} id @param {boolean} on @param {boolean} range */
function ticked(id, on, range) {
  const ids = idsInView();
  const ends = [range && lastTicked && ids.includes(lastTicked) ? lastTicked : id, id].map((each) => ids.indexOf(each));
  choose(ids.slice(Math.min(...ends), Math.max(...ends) + 1), on);
  lastTicked = id;
}
