// The selected images, and the bar that labels them.

import { link } from "../address.js";
import { asText, button, byId, counted, fill, form, labelled, make, suggesting } from "../dom.js";
import { fieldNames, setField, typed, valuesOf } from "../metadata.js";
import { session } from "../service.js";
import { orToast } from "./notices.js";

/** @type {Set<string>} */
export const selected = new Set();

const field = Object.assign(suggesting(fieldNames), { required: true, value: "label" });
const value = Object.assign(suggesting(async () => (await valuesOf(field.value)).map(asText)), { required: true });

/** @param {Iterable<string>} ids */
export function choose(ids, on = true) {
  for (const id of [...ids]) on ? selected.add(id) : selected.delete(id);
  const count = make("a", { href: link("selected") }, `${counted(selected.size, "image")} selected`);
  const labelling = form(() => orToast(label()), labelled("Field", field), labelled("Value", value), make("button", {}, "Label"));
  fill(byId("selection"), count, !session.readOnly && labelling, button("Clear", clear)).hidden = !selected.size;
  dispatchEvent(new Event("changed"));
}

export const clear = () => choose(selected, false);

async function label() {
  const ids = [...selected];
  if (await setField(ids, field.value, typed(value.value, await valuesOf(field.value)))) choose(ids, false);
}
