// Reading and changing metadata, and taking a change back.

import { current } from "./address.js";
import { asText, button, counted } from "./dom.js";
import { toast } from "./parts/notices.js";
import { ask, parse, session } from "./service.js";

const AT_ONCE = 5000;

/** @type {{ revert: () => Promise<void>, then?: () => void }[]} */
const changes = [];
/** @type {Map<string, Promise<Field[]>>} */
const knownFields = new Map();
/** The metadata of the images that were changed here, by collection and id. @type {Map<string, Json>} */
const changed = new Map();
/** Writes go one at a time, so that quick keys keep their order. @type {Promise<unknown>} */
let writing = Promise.resolve();

const collection = () => current()[1].collection ?? session.collections[0];

/** @param {Item} item */
export const metadataOf = ({ id, metadata }) => changed.get(`${collection()}/${id}`) ?? metadata;

export function fields() {
  const name = collection();
  if (!knownFields.has(name)) {
    knownFields.set(name, ask("fields").then((answer) => answer.fields));
    knownFields.get(name)?.catch(() => knownFields.delete(name));
  }
  return knownFields.get(name) ?? Promise.resolve([]);
}

/** After a new view has been loaded, which has the service's own latest. */
export function forget() {
  knownFields.clear();
  changed.clear();
}

export const fieldNames = async () => (await fields()).map(({ name }) => name);

/** @param {string} name */
export const valuesOf = async (name) => (await fields()).find((field) => field.name === name)?.values ?? [];

/** Nested fields get dotted names, as in filters. @param {Json} metadata @returns {[string, unknown][]} */
export const flat = (metadata, path = "") =>
  Object.entries(metadata).flatMap(([name, value]) => (isObject(value) ? flat(value, `${path}${name}.`) : [[path + name, value]]));

/** What typed text stands for: a value like those that the field has. @param {string} text @param {unknown[]} others */
export function typed(text, others) {
  const same = others.find((value) => asText(value) === text);
  if (same !== undefined || others.some((value) => typeof value === "string")) return same ?? text;
  try {
    const value = parse(`[${text}]`)[0];
    return others.length || asText(value) === text ? value : text;
  } catch {
    return text;
  }
}

/** @param {string[]} ids @param {string} field @param {unknown} value undefined removes it @param {() => void} [afterUndo] */
export function setField(ids, field, value, afterUndo) {
  const where = { collection: collection() };
  return inTurn(async () => {
    /** @type {Item[]} */
    const before = [];
    // Recorded first, so that what a failure leaves half done can be taken back too.
    changes.push({ revert: () => write(where, field, before, (old) => new Map(flat(old)).get(field)), then: afterUndo });
    for (let start = 0; start < ids.length; start += AT_ONCE) {
      before.push(...(await ask("get_many", where, { ids: ids.slice(start, start + AT_ONCE) })).images);
    }
    await write(where, field, before, () => value);
    const what = value === undefined ? `${field} removed from` : `${field}: ${asText(value)}, for`;
    toast(`${what} ${counted(before.length, "image")}`, button("Undo", undo));
  });
}

export const undo = () =>
  inTurn(async () => {
    const last = changes.at(-1);
    await last?.revert();
    changes.pop();
    last?.then?.();
    toast(last ? "Undone" : "There is nothing to undo", changes.length > 0 && button("Undo", undo));
  });

/** @param {() => Promise<void>} work @returns {Promise<boolean>} whether it was done */
function inTurn(work) {
  return (writing = writing.then(work).then(
    () => true,
    (error) => (toast(`Not saved: ${error.message}`), false),
  ));
}

/** @param {Address} where @param {string} field @param {Item[]} images @param {(old: Json) => unknown} valueFor */
async function write(where, field, images, valueFor) {
  for (let start = 0; start < images.length; start += AT_ONCE) {
    const some = images.slice(start, start + AT_ONCE);
    const ids = some.map(({ id }) => id);
    const metadata = some.map(({ metadata = {} }) => placed(metadata, field, valueFor(metadata)));
    await ask("upsert_many", where, { ids, metadata, unset: [field] });
    for (const image of (await ask("get_many", where, { ids })).images) {
      changed.set(`${where.collection}/${image.id}`, image.metadata);
    }
  }
  knownFields.delete(where.collection);
  dispatchEvent(new Event("changed"));
}

/** The field where the old metadata has it, nested or not. @param {Json} old @param {string} field @param {unknown} value @returns {Json} */
function placed(old, field, value) {
  const outer = Object.keys(old).find((name) => field.startsWith(`${name}.`) && isObject(old[name]));
  return outer === undefined ? { [field]: value } : { [outer]: placed(old[outer], field.slice(outer.length + 1), value) };
}

/** @param {unknown} value */
const isObject = (value) => typeof value === "object" && !!value && !Array.isArray(value) && !JSON.isRawJSON?.(value);
