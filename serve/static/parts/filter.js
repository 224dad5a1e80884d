// A filter, built from the collection's own fields and values, or typed as JSON.

import { change } from "../address.js";
import { asText, button, fill, form, labelled, make, select, suggesting } from "../dom.js";
import { fieldNames, typed, valuesOf } from "../metadata.js";
import { parse, Refusal } from "../service.js";
import { orToast } from "./notices.js";

const OPERATORS = new Map([["$eq", "is"], ["$ne", "is not"], ["$gte", "is at least"], ["$lte", "is at most"]]);
const PRESENCE = new Map([["set", "is set"], ["unset", "is not set"]]);

/** @param {string | undefined} text @returns {Json | undefined} */
export function parseFilter(text) {
  try {
    return text ? parse(text) : undefined;
  } catch {
    throw new Refusal("The filter must be JSON.", 400);
  }
}

/** @param {string | undefined} text @param {...Child} more further options */
export function filterPanel(text, ...more) {
  const conditions = conditionsIn(text);
  const apply = (/** @type {Json[]} */ all) => change({ filter: all.length ? JSON.stringify({ $and: all }) : "" });
  const chips = conditions.map((condition, position) => {
    const words = inWords(condition);
    return make("span", { className: "chip" }, make("span", {}, words), button("✕", () => apply(conditions.toSpliced(position, 1)), `Remove: ${words}`));
  });

  const field = select([], "");
  const operator = select([...OPERATORS, ...PRESENCE], "$eq", (chosen) => (value.disabled = PRESENCE.has(chosen)));
  const value = suggesting(async () => (await valuesOf(field.value)).map(asText));
  async function add() {
    const others = field.value === "id" ? [""] : await valuesOf(field.value);
    const test = value.disabled ? { $exists: operator.value === "set" } : { [operator.value]: typed(value.value, others) };
    apply([...conditions, { [field.value]: test }]);
  }
  const json = make("input", { className: "code", value: text ?? "", placeholder: '{"site": "A"}', spellcheck: false });
  const details = make("details", { open: !!text && !conditions.length },
    make("summary", {}, "Filter"),
    form(() => orToast(add()), labelled("Where", field), labelled("Test", operator), labelled("Compared with", value), make("button", {}, "Add")),
    form(() => change({ filter: json.value.trim() }), labelled("As JSON", json), make("button", {}, "Apply")),
    ...more);
  details.ontoggle = async () => {
    const names = new Set([...(await fieldNames().catch(() => [])), "cluster", "id"]);
    if (!field.length) fill(field, ...[...names].map((name) => make("option", { value: name }, name)));
  };
  return make("div", { className: "filter" }, details, ...chips);
}

/** @param {string | undefined} text @returns {Json[]} */
function conditionsIn(text) {
  try {
    const { $and = [], ...others } = parseFilter(text) ?? {};
    return [...$and, ...Object.entries(others).map(([field, test]) => ({ [field]: test }))];
  } catch {
    return [];
  }
}

/** @param {Json} condition */
function inWords(condition) {
  const [[field, test] = [], ...others] = Object.entries(condition ?? {});
  const [[operator, value] = [], ...further] = test?.constructor === Object ? Object.entries(test) : [["$eq", test]];
  if (others.length || further.length || field?.startsWith("$")) return JSON.stringify(condition);
  if (operator === "$exists") return `${field} ${PRESENCE.get(value ? "set" : "unset")}`;
  return OPERATORS.has(operator ?? "") ? `${field} ${OPERATORS.get(operator ?? "")} ${asText(value)}` : JSON.stringify(condition);
}
