// The address says what is shown, so that Back and bookmarks work.

/** @returns {[string, Address]} */
export function current() {
  const [name, parameters] = location.hash.slice(1).split("?");
  return [name || "search", Object.fromEntries(new URLSearchParams(parameters))];
}

/** It stays in the current collection, unless it names another. @param {string} view @param {Json} [parameters] */
export function link(view, parameters = {}) {
  return `#${view}?${asQuery({ collection: current()[1].collection, ...parameters })}`;
}

/** @param {Json} parameters */
export function asQuery(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value || value === 0));
}

/** @param {string} view @param {Json} [parameters] */
export function go(view, parameters) {
  history.pushState(null, "", link(view, parameters));
  dispatchEvent(new Event("popstate"));
}

/** The same view at the same place, with other parameters. @param {Json} changes */
export function change(changes) {
  const [view, parameters] = current();
  history.pushState({ inPlace: true }, "", link(view, { ...parameters, ...changes }));
  dispatchEvent(new Event("popstate"));
}
