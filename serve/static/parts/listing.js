// A list that is shown a page at a time.

import { button, make } from "../dom.js";
import { ask, call, download } from "../service.js";
import { failure, notice, orToast } from "./notices.js";
import { choose } from "./selection.js";
import { idsInView } from "./tile.js";

const PAGE = 48;
// A page is asked for with this many before it, since images may have been deleted meanwhile.
const OVERLAP = 2000;

/**
 * @typedef {object} Page
 * @property {any[]} items
 * @property {boolean} more
 * @property {Child} summary
 * @property {string[]} [notes]
 *
 * @typedef {object} Source
 * @property {(offset: number, limit: number) => Promise<Page>} load
 * @property {(shown: number) => Promise<Response>} [csv]
 */

/** @param {string} title @param {Child} summary @param {...Child} tools */
export const heading = (title, summary, ...tools) =>
  make("div", { className: "title" }, make("div", {}, make("h1", {}, title), make("p", {}, summary)), make("div", { className: "row" }, ...tools));

/** @param {() => Promise<Response>} request @param {string} name */
export const csvButton = (request, name) => button("CSV", () => orToast(request().then((file) => download(file, `${name}.csv`))));

/** @param {Source & { title: string, draw: (item: any) => HTMLElement, empty: string[], className?: string, tools?: Child[] }} options */
export async function listing({ title, draw, empty, load, csv, className = "tiles", tools = [] }) {
  const seen = new Set();
  const list = make("div", { className });
  const more = Object.assign(button("Show more", () => next().catch((error) => more.after(failure(error)))), { className: "more" });
  let position = 0;

  async function next() {
    more.disabled = true;
    more.nextElementSibling?.remove();
    const offset = Math.max(0, position - OVERLAP);
    const page = await load(offset, position - offset + PAGE).finally(() => (more.disabled = false));
    const added = page.items.filter((item) => !seen.has(keyOf(item)) && seen.add(keyOf(item))).map(draw);
    list.append(...added);
    added[0]?.querySelector("a")?.focus({ preventScroll: true });
    position = offset + page.items.length;
    more.hidden = !page.more;
    return page;
  }

  const { summary, notes = [] } = await next();
  if (!position) return [tools.length > 0 && heading(title, "", ...tools), notice(empty[0], notes.join("; ") || empty[1])];
  const all = !!list.querySelector(".tile") && button("Select all", () => choose(idsInView()));
  return [heading(title, summary, ...tools, all, csv && csvButton(() => csv(position), title.toLowerCase())), list, more];
}

/** @param {string} path @param {Json} parameters @param {string} key @param {(total: number, answer: Json) => Child} summary @returns {Source} */
export const paged = (path, parameters, key, summary) => ({
  async load(offset, limit) {
    const answer = await ask(path, { ...parameters, limit, offset });
    const total = answer.total ?? answer.size;
    return { items: answer[key], more: offset + limit < total, summary: summary(total, answer), notes: answer.notes };
  },
  csv: () => call(path, { ...parameters, format: "csv" }),
});

/** @param {Json} item */
const keyOf = (item) => item.id ?? item.members[0].id;
