// Talking to the service.

import { asQuery, current } from "./address.js";

/** What the service has said of itself, and of the key. */
export const session = { readOnly: true, collections: /** @type {string[]} */ ([]) };

export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} path @param {Json} [parameters] @param {Json} [fields] which make it a POST */
export async function call(path, parameters = {}, fields) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(`${path}?${asQuery({ collection: current()[1].collection, ...parameters })}`, {
    method: fields ? "POST" : "GET",
    headers: key ? { Authorization: `Bearer ${key}` } : {},
    body: fields && asBody(fields),
  }).catch(() => {
    throw new Refusal("The service cannot be reached.", 0);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refusal(error, response.status);
}

/** @param {Parameters<call>} request @returns {Promise<Json>} */
export const ask = async (...request) => parse(await (await call(...request)).text());

/** Integers that a float would round are kept as they were written. @param {string} text */
export function parse(text) {
  if (!/\d{16}[,}\]]/.test(text.replace(/\.\d+/g, ""))) return JSON.parse(text);
  /** @type {(key: string, value: any, context?: { source: string }) => any} */
  const exact = (_, value, context) =>
    (Number.isInteger(value) && !Number.isSafeInteger(value) && context && JSON.rawJSON?.(context.source)) || value;
  return JSON.parse(text, exact);
}

/** A form only for a file, since it would change an id's line breaks. @param {Json} fields */
function asBody(fields) {
  if (!fields.image) return JSON.stringify(fields);
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value !== undefined) body.set(name, name === "image" || typeof value === "string" ? value : JSON.stringify(value));
  }
  return body;
}

/** @param {Response} response @param {string} name */
export async function download(response, name) {
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
