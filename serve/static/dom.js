// Making elements. Users' text only ever becomes a text node or a property.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  return fill(Object.assign(document.createElement(tag), properties), ...children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
  return parent;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} text @param {(event: MouseEvent) => void} onclick @param {string} [name] for one that is only a sign */
export function button(text, onclick, name) {
  return make("button", { type: "button", onclick, ...(name && { ariaLabel: name, title: name }) }, text);
}

/** @param {string} text @param {HTMLElement} control */
export function labelled(text, control) {
  control.ariaLabel = text;
  return make("label", {}, text, control);
}

/** @param {string[][]} options values with their texts @param {string} chosen @param {(value: string) => void} [change] */
export function select(options, chosen, change) {
  const each = options.map(([value, text = value]) => make("option", { value, selected: value === chosen }, text));
  const element = make("select", { onchange: () => change?.(element.value) }, ...each);
  return element;
}

/** @param {() => void} submit @param {...Child} children */
export function form(submit, ...children) {
  const element = make("form", {}, ...children);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element;
}

/** A line of text to type, with choices that are asked for when it is entered. @param {() => Promise<string[]>} choices */
export function suggesting(choices) {
  const list = make("datalist", { id: `choices-${Math.random()}` });
  const input = make("input", { autocomplete: "off", autocapitalize: "off" });
  input.setAttribute("list", list.id);
  input.onfocus = async () => {
    input.after(list);
    fill(list, ...(await choices().catch(() => [])).map((value) => make("option", { value })));
  };
  return input;
}

/** @param {KeyboardEvent} event */
export const isTyping = ({ target }) => target instanceof Element && target.matches("input:not([type=checkbox]), select, textarea");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {unknown} value */
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
