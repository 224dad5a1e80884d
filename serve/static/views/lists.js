// The views that are one list each.

import { change, current, link } from "../address.js";
import { button, counted, labelled, make, select } from "../dom.js";
import { listing, paged } from "../parts/listing.js";
import { picture } from "../parts/pictures.js";
import { selected } from "../parts/selection.js";
import { tile } from "../parts/tile.js";
import { ask, session } from "../service.js";

const IN_A_GROUP = 24;

/** @param {string} name @param {Child} note */
const cardTitle = (name, note) => make("div", { className: "heading" }, name, make("small", {}, note));

/** @param {Item} item */
const plainTile = (item) => tile(item);

/** @type {View} */
export const clusters = ({ id }) =>
  id
    ? listing({
      title: `Cluster ${id}`,
      draw: plainTile,
      empty: ["This cluster is empty", ""],
      ...paged("cluster", { id }, "members", (total) => `${counted(total, "image")}, the most typical first.`),
    })
    : listing({
      title: "Clusters",
      className: "sheets",
      draw: sheet,
      empty: ["No clusters yet", "They appear once the collection has images."],
      ...paged("clusters", {}, "clusters", (total) => `${counted(total, "cluster")}, the largest first.`),
    });

/** @param {{ id: number, size: number, examples: string[] }} cluster */
const sheet = ({ id, size, examples }) =>
  make("a", { className: "sheet", href: link("clusters", { id }) },
    make("div", { className: "contacts" }, ...examples.map((example) => picture(example, 160))),
    cardTitle(`Cluster ${id}`, counted(size, "image")));

/** @type {View} */
export const duplicates = () =>
  listing({
    title: "Duplicates",
    className: "groups",
    draw: group,
    empty: ["No duplicates", "No image is a copy of another."],
    ...paged("duplicates", {}, "groups", (total, { skipped }) =>
      `${counted(total, "group")} of copies.${skipped.length ? ` ${counted(skipped.length, "image")} could not be read: the CSV says why.` : ""}`),
  });

/** @param {{ members: Json[] }} copies */
function group({ members }) {
  /** @param {Json} member */
  const copy = (member) => {
    const { id, width, height, bytes, differs } = member;
    const element = tile({ id, note: `${width} × ${height} · ${Math.ceil(bytes / 1000).toLocaleString("en")} kB` });
    const isBest = member === members[0];
    element.append(make("span", { className: isBest ? "score best" : "score" }, isBest ? "best" : differs.join(", ")));
    return element;
  };
  const tiles = make("div", { className: "tiles" }, ...members.slice(0, IN_A_GROUP).map(copy));
  const rest = button(`Show all ${members.length}`, () => {
    tiles.append(...members.slice(IN_A_GROUP).map(copy));
    rest.remove();
  });
  return make("div", { className: "group" }, cardTitle(`${members.length.toLocaleString("en")} copies`, members.length > IN_A_GROUP && rest), tiles);
}

/** @type {View} */
export function outliers({ against = "" }) {
  const others = session.collections.filter((name) => name !== (current()[1].collection ?? session.collections[0]));
  const choices = [["", "this collection"], ...others.map((name) => [name])];
  const summary = against ? `The least like those in ${against} first, with their novelty.` : "The least like any other first, by the cosine with their nearest.";
  return listing({
    title: "Outliers",
    draw: plainTile,
    empty: ["No outliers", "That takes two images or more."],
    tools: others.length ? [labelled("Against", select(choices, against, (name) => change({ against: name })))] : [],
    ...paged("outliers", { against }, "outliers", () => summary),
  });
}

/** @type {View} */
export function selection() {
  const ids = [...selected];
  return listing({
    title: "Selected",
    draw: plainTile,
    empty: ["Nothing is selected", "Tick some images, or draw round them on the map."],
    async load(offset, limit) {
      const { images } = await ask("get_many", {}, { ids: ids.slice(offset, offset + limit) });
      return { items: images, more: offset + limit < ids.length, summary: "Untick any that do not belong." };
    },
  });
}
