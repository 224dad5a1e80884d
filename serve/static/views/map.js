// The whole collection, with alike images near each other.

import { change } from "../address.js";
import { asText, button, counted, fill, labelled, make, select } from "../dom.js";
import { fieldNames } from "../metadata.js";
import { filterPanel } from "../parts/filter.js";
import { csvButton, heading } from "../parts/listing.js";
import { failure, notice } from "../parts/notices.js";
import { cssColour, plot } from "../parts/plot.js";
import { choose } from "../parts/selection.js";
import { view } from "../parts/viewer.js";
import { ask, call } from "../service.js";

const PALETTE = [
  0x3d7fe0, 0xf08c1e, 0x2fa85a, 0xe0453f, 0x9a63d8, 0x17b3c4, 0xe768b4, 0xa8ad1f, 0xa56a45, 0x5b5bd6,
  0x6fcf97, 0xf2c230, 0xb0306a, 0x1f7f7f, 0xff9a85, 0x8fb4f2, 0x6b8e23, 0xc9a0e8, 0xc75b12, 0x4d6a8a,
];
const GREY = 0x909694;
const IN_THE_LEGEND = 40;

/** @type {View} */
export async function map({ field = "cluster", filter }) {
  const names = [...new Set(["cluster", field, ...(await fieldNames())])].map((name) => [name]);
  const tools = [labelled("Colour by", select(names, field, (name) => change({ field: name })))];
  const answer = await ask("map", { field, filter }).catch((error) => ({ points: [], notes: [], error }));
  /** @type {{ id: string, x: number, y: number, value: unknown }[]} */
  const points = answer.points;
  if (!points.length) {
    const why = answer.error ? failure(answer.error) : notice("No image to show", answer.notes?.join("; ") ?? "");
    return [heading("Map", "", ...tools), filterPanel(filter), why];
  }

  const groups = grouped(points);
  const colours = new Map(groups.map(([text, members], rank) => [text, colourOf(members[0].value, rank)]));
  const drawn = plot(points, points.map(({ value }) => colours.get(asText(value)) ?? GREY), {
    open: (id) => view([id], 0, { filter }),
    circle: choose,
  });
  drawn.canvas.addEventListener("changed", drawn.recolour);
  const lasso = button("Lasso", () => (lasso.ariaPressed = `${(drawn.circling = !drawn.circling)}`));
  const legend = groups.slice(0, IN_THE_LEGEND).map(([text, members]) => {
    const swatch = make("i", {});
    swatch.style.background = cssColour(colours.get(text) ?? GREY);
    const name = members[0].value === null ? "none" : text;
    return fill(button("", () => choose(members.map(({ id }) => id)), `Select ${field} ${name}`), swatch, name);
  });
  return [
    heading("Map", `${counted(points.length, "image")}. Zoom in to see them, and draw round some to select them.`,
      ...tools, lasso, button("−", () => drawn.magnify(0.5), "Zoom out"), button("+", () => drawn.magnify(2), "Zoom in"),
      csvButton(() => call("map", { field, filter, format: "csv" }), "map")),
    filterPanel(filter),
    drawn.canvas,
    make("div", { className: "legend" }, ...legend, groups.length > IN_THE_LEGEND && `and ${counted(groups.length - IN_THE_LEGEND, "more value")}`),
  ];
}

/** The largest first. @template {{ value: unknown }} Point @param {Point[]} points */
function grouped(points) {
  /** @type {Map<string, Point[]>} */
  const groups = new Map();
  for (const point of points) {
    const text = asText(point.value);
    if (!groups.get(text)?.push(point)) groups.set(text, [point]);
  }
  return [...groups].sort(([, a], [, b]) => b.length - a.length);
}

/** @param {unknown} value @param {number} rank */
const colourOf = (value, rank) => (value === null ? GREY : PALETTE[rank % PALETTE.length]);
