// Words for when there is nothing to show, or something has gone wrong.

import { byId, fill, form, labelled, make } from "../dom.js";

let fading = 0;

/** @param {string} title @param {string} text @param {...Child} rest */
export const notice = (title, text, ...rest) =>
  make("div", { className: "notice", role: "status" }, make("h2", {}, title), make("p", {}, text), ...rest);

/** @param {any} error @param {Child} [retry] */
export function failure(error, retry) {
  if (error.status === 401) return keyForm();
  if (error.status === 503) return notice("Nothing to show yet", error.message, retry);
  return Object.assign(notice("That did not work", error.message, retry), { role: "alert" });
}

/** @param {string} text @param {Child} [action] */
export function toast(text, action) {
  const element = byId("toast");
  // An open dialog would cover it, and take its clicks.
  (document.querySelector("dialog[open]") ?? document.body).append(fill(element, make("span", {}, text), action));
  clearTimeout(fading);
  fading = setTimeout(() => fill(element), 12_000);
}

/** @param {Promise<unknown>} work */
export const orToast = (work) => work.catch((error) => toast(error.message));

function keyForm() {
  const input = make("input", { type: "password", required: true, pattern: "[ -~]+" });
  const open = () => {
    sessionStorage.setItem("key", input.value.trim());
    location.reload();
  };
  setTimeout(() => input.focus());
  const title = sessionStorage.getItem("key") ? "That key is wrong" : "This service needs its key";
  return notice(title, "It is kept until you close this tab.", form(open, labelled("Key", input), make("button", {}, "Open")));
}
