// Labelling with one key for each image: picks, suggestions and suspects.

import { change, link } from "../address.js";
import { asText, button, fill, form, isTyping, labelled, make, suggesting } from "../dom.js";
import { fieldNames, setField, typed, valuesOf } from "../metadata.js";
import { csvButton, heading } from "../parts/listing.js";
import { failure, notice } from "../parts/notices.js";
import { picture } from "../parts/pictures.js";
import { view } from "../parts/viewer.js";
import { ask, call, session } from "../service.js";

const AT_ONCE = 20;
const MAX_PICKED = 1000;
const DIGITS = 9;
const MODES = new Map([
  ["pick", { title: "Picks", key: "images", about: "The images whose labels teach the most." }],
  ["suggestions", { title: "Suggestions", key: "suggestions", about: "Labels for the images that have none, the surest first." }],
  ["suspects", { title: "Suspects", key: "suspects", about: "Labels that are probably wrong." }],
]);

/** @type {View} */
export async function review({ field = "label", mode = "pick" }) {
  const { title, key, about } = MODES.get(mode) ?? { title: "", key: "", about: "" };
  const card = make("div", { className: "card" });
  /** In a fixed order, so that each keeps its digit. @type {unknown[]} */
  const values = (await valuesOf(field)).filter((value) => value !== null);
  /** @type {Json[]} */
  const queue = [];
  const skipped = new Set();
  /** @type {Map<string, () => void>} */
  let keys = new Map();

  async function refill() {
    const limit = Math.min(AT_ONCE + skipped.size, MAX_PICKED);
    const found = /** @type {Json[]} */ ((await ask(mode, { field, limit }))[key]);
    queue.push(...found.filter(({ id }) => !skipped.has(id)));
  }

  async function next() {
    keys = new Map();
    try {
      if (!queue.length) await refill();
      fill(card, ...(queue.length ? question(queue[0]) : [notice("Nothing is left to review", about)]));
    } catch (error) {
      fill(card, failure(error));
    }
  }

  /** @param {Json} item */
  function question(item) {
    const proposed = item.suggested ?? item.label;
    const skip = () => {
      skipped.add(queue.shift()?.id);
      next();
    };
    /** @param {unknown} value */
    const answer = async (value) => {
      if (!values.some((known) => asText(known) === asText(value))) values.push(value);
      const askAgain = () => {
        queue.unshift(item);
        next();
      };
      queue.shift();
      const saved = setField([item.id], field, value, askAgain);
      // The next is shown at once, unless it has to be asked for in the light of this answer.
      keys = new Map();
      if (!queue.length) await saved;
      next();
      if (!(await saved)) askAgain();
    };
    /** @type {[string, string, () => void][]} */
    const choices = [];
    if (!session.readOnly) {
      if (proposed !== undefined) choices.push(["Enter", asText(proposed), () => answer(proposed)]);
      values.slice(0, DIGITS).forEach((value, position) => choices.push([`${position + 1}`, asText(value), () => answer(value)]));
    }
    choices.push(["S", mode === "suspects" ? `Keep ${asText(item.label)}` : "Skip", skip]);
    keys = new Map(choices.map(([name, , act]) => [name.toLowerCase(), act]));

    const other = Object.assign(suggesting(async () => values.map(asText)), { required: true });
    keys.set("n", () => other.focus());
    const sure = `${Math.floor(100 * item.confidence)}% sure`;
    const claim = proposed === undefined ? `Which ${field} is this?` : `${asText(proposed)}, ${sure}`;
    return [
      make("button", { ariaLabel: "View", onclick: () => view([item.id], 0) }, picture(item.id, 768)),
      make("div", {},
        make("small", {}, item.id),
        make("h2", {}, mode === "suspects" ? `Labelled ${asText(item.label)}, but looks like ${claim}` : claim),
        make("div", { className: "choices" }, ...choices.map(([name, text, act]) => fill(button("", act), make("kbd", {}, name), text))),
        !session.readOnly && form(() => answer(typed(other.value, values)), labelled("Another (N)", other), make("button", {}, "Label")),
        !session.readOnly && make("small", {}, "Ctrl+Z takes the last one back.")),
    ];
  }

  card.addEventListener("key", (pressed) => {
    const event = /** @type {CustomEvent<KeyboardEvent>} */ (pressed).detail;
    const act = keys.get(event.key.toLowerCase());
    const isForAControl = event.key === "Enter" && event.target instanceof Element && event.target.matches("a, button");
    if (!act || isTyping(event) || isForAControl) return;
    event.preventDefault();
    act();
  });
  await next();

  const name = Object.assign(suggesting(fieldNames), { value: field, required: true });
  const tabs = [...MODES].map(([each, { title }]) => make("a", { href: link("review", { field, mode: each }), ariaCurrent: each === mode ? "page" : null }, title));
  return [
    heading(title, about,
      make("nav", { ariaLabel: "Kinds of review" }, ...tabs),
      form(() => change({ field: name.value }), labelled("Field to review", name)),
      csvButton(() => call(mode, { field, format: "csv" }), mode)),
    card,
  ];
}
