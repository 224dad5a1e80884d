// The address says what is shown, so that Back and bookmarks work. Users' text is only ever text.

const PAGE = 48;
const MOST_RESULTS = 10000;
const IN_A_GROUP = 24;

const [view, facts, query, preview, about, options, status] =
  ["view", "facts", "query", "preview", "about", "options", "status"]
    .map((id) => document.getElementById(id));

let chosenFile = null;
let visit = new AbortController();

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

const link = (name, parameters) => `#${name}?${new URLSearchParams(parameters)}`;
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// Talking to the service

async function call(path, parameters = {}, body = null) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    method: body ? "POST" : "GET",
    headers: key ? { Authorization: `Bearer ${key}` } : {},
    signal: visit.signal,
    body,
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

const ask = async (...request) => (await call(...request)).json();

// Pictures are fetched as they come into sight, and by script, since an <img> cannot send the key.

const unseen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    unseen.unobserve(target);
    call("thumbnail", target.dataset)
      .then((response) => response.blob())
      .then((blob) => fill(target, blob), () => target.classList.add("missing"));
  }
}, { rootMargin: "400px" });

function fill(image, blob) {
  image.onerror = () => image.classList.add("missing");
  image.onload = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  return image;
}

function picture(id, size = 320) {
  const image = make("img", { alt: "" });
  Object.assign(image.dataset, { id, size });
  unseen.observe(image);
  return image;
}

// Parts of a view

function tile({ id, score, metadata = {} }) {
  const details = Object.entries(metadata).map(([key, value]) => `${key}: ${asText(value)}`);
  const kept = Object.fromEntries([...new FormData(options)].filter(([, value]) => value));
  return make("a", { className: "tile", href: link("search", { id, ...kept }), title: [id, ...details].join("\n") },
    picture(id),
    score !== undefined && make("span", { className: "score" }, score.toFixed(3)),
    make("span", { className: "caption" },
      make("span", {}, id.split("/").findLast(Boolean) ?? id),
      make("small", {}, details.join(" · ") || id.split("/").slice(0, -1).join("/"))));
}

const heading = (name, note) =>
  make("div", { className: "heading" }, name, make("small", {}, note));

const sheet = ({ id, size, examples }) =>
  make("a", { className: "sheet", href: link("clusters", { id }) },
    make("div", { className: "contacts" }, ...examples.map((example) => picture(example, 160))),
    heading(`Cluster ${id}`, counted(size, "image")));

const group = ({ ids }) =>
  make("div", { className: "group" },
    heading(`${ids.length.toLocaleString("en")} copies`, ids.length > IN_A_GROUP && `the first ${IN_A_GROUP}`),
    make("div", { className: "tiles" }, ...ids.slice(0, IN_A_GROUP).map((id) => tile({ id }))));

function notice(title, text, ...rest) {
  status.textContent = title;
  return make("div", { className: "notice" }, make("h2", {}, title), make("p", {}, text), ...rest);
}

function failure(error, retry) {
  if (error.status === 401) return keyForm();
  if (error.status === 503) return notice("Nothing to show yet", error.message, retry);
  const element = notice("That did not work", error.status ? error.message : "The service cannot be reached.", retry);
  element.role = "alert";
  return element;
}

function keyForm() {
  const input = make("input", { type: "password", required: true, pattern: "[ -~]+" });
  const form = make("form", {}, make("label", {}, "Key", input), make("button", {}, "Open"));
  form.onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("key", input.value.trim());
    show();
  };
  query.hidden = true;
  setTimeout(() => input.focus());
  const title = sessionStorage.getItem("key") ? "That key is wrong" : "This service needs its key";
  return notice(title, "It is kept until you close this tab.", form);
}

/** `load(offset)` gives the next items, whether there are more, and the line under the title. */
async function listing({ title, className, draw, empty, load }) {
  const { items, more, summary } = await load(0);
  if (!items.length) return [notice(...empty)];
  const list = make("div", { className }, ...items.map(draw));
  const button = make("button", { className: "more", hidden: !more }, "Show more");
  button.onclick = async () => {
    button.disabled = true;
    view.querySelector(".notice")?.remove();
    try {
      const next = await load(list.children.length);
      const added = next.items.map(draw);
      list.append(...added);
      (added[0]?.querySelector("a") ?? added[0])?.focus({ preventScroll: true });
      button.hidden = !next.more;
    } catch (error) {
      if (error.name !== "AbortError") button.after(failure(error));
    }
    button.disabled = false;
  };
  status.textContent = title;
  return [make("h1", {}, title), make("p", {}, ...summary), list, button];
}

const paged = (path, parameters, key, summary) => async (offset) => {
  const answer = await ask(path, { ...parameters, limit: PAGE, offset });
  const total = answer.total ?? answer.size;
  return { items: answer[key], more: offset + PAGE < total, summary: summary(total) };
};

// Views

async function search({ id, upload, filter = "", min_score = "" }) {
  const file = upload && chosenFile;
  options.filter.value = filter;
  options.min_score.value = min_score;
  preview.replaceChildren(...(id ? [picture(id, 512)] : file ? [fill(make("img", { alt: file.name }), file)] : []));
  describe(id ? { id } : file ? { file: file.name } : {});
  if (!id && !file) return starters();

  return listing({
    title: "Nearest neighbours",
    className: "tiles",
    draw: tile,
    empty: ["No image matches", filter || min_score ? "Loosen the filter or the least score." : "There is no other image in the collection."],
    async load(offset) {
      const k = Math.min(offset + PAGE + 1, MOST_RESULTS);
      const form = new FormData();
      for (const [name, value] of Object.entries({ id, image: file, k, filter, min_score })) {
        if (value) form.append(name, value);
      }
      const { results } = await ask("search", {}, form);
      const itself = results.find((result) => result.id === id);
      if (itself) describe({ id }, itself.metadata);
      return {
        items: results.filter((result) => result !== itself).slice(offset, offset + PAGE),
        more: results.length === k && k < MOST_RESULTS,
        summary: ["By cosine. Choose any of them to search from it."],
      };
    },
  });
}

function describe(...parts) {
  const rows = parts.flatMap(Object.entries)
    .flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, asText(value))]);
  about.replaceChildren(make("dl", {}, ...rows));
}

const starters = () => listing({
  title: "Start from any image",
  className: "tiles",
  draw: tile,
  empty: ["The collection is empty", "Add a folder with `python -m index add IMAGES`."],
  async load() {
    const { clusters } = await ask("clusters", { limit: PAGE });
    const each = Math.ceil(24 / clusters.length);
    const items = clusters.flatMap(({ examples }) => examples.slice(0, each).map((id) => ({ id })));
    return { items, summary: ["Bring your own, or take one of these: the most typical of each cluster."] };
  },
});

const clusters = ({ id }) => listing(id ? {
  title: `Cluster ${id}`,
  className: "tiles",
  draw: tile,
  empty: ["This cluster is empty", ""],
  load: paged("cluster", { id }, "members", (total) =>
    [`${counted(total, "image")}, the most typical first. `, make("a", { href: "#clusters" }, "All clusters")]),
} : {
  title: "Clusters",
  className: "sheets",
  draw: sheet,
  empty: ["No clusters yet", "They appear once the collection has images."],
  load: paged("clusters", {}, "clusters", (total) => [`${counted(total, "cluster")}, the largest first.`]),
});

const duplicates = () => listing({
  title: "Duplicates",
  className: "groups",
  draw: group,
  empty: ["No duplicates", "No image is a resized or recompressed copy of another."],
  load: paged("duplicates", {}, "groups", (total) => [`${counted(total, "group")} of resized or recompressed copies.`]),
});

const outliers = () => listing({
  title: "Outliers",
  className: "tiles",
  draw: tile,
  empty: ["No outliers", "That takes two images or more."],
  load: paged("outliers", {}, "outliers", () => ["The least like any other, by the mean cosine with their five nearest."]),
});

async function showFacts() {
  const { model, device, precision, collection } = await ask("info");
  const size = collection ? `${counted(collection.images, "image")} in ${collection.name}` : "no collection";
  const texts = [size, `${model.name} · ${model.method} · ${model.size} px`, `${device} · ${precision}`];
  facts.replaceChildren(...texts.map((text) => make("span", {}, text)));
}

const VIEWS = new Map(Object.entries({ search, clusters, duplicates, outliers }));

function address() {
  const [name, parameters] = location.hash.slice(1).split("?");
  return [VIEWS.has(name) ? name : "search", Object.fromEntries(new URLSearchParams(parameters))];
}

async function show() {
  visit.abort();
  unseen.disconnect();
  const { signal } = (visit = new AbortController());
  const [name, parameters] = address();
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  }
  query.hidden = name !== "search";
  if (view.contains(document.activeElement)) view.focus({ preventScroll: true });
  scrollTo(0, 0);
  status.textContent = "Loading";
  view.ariaBusy = true;
  const blanks = Array.from({ length: 12 }, () => make("div", { className: "waiting" }));
  view.replaceChildren(make("div", { className: "tiles" }, ...blanks));

  showFacts().catch(() => signal.aborted || facts.replaceChildren());
  const content = await VIEWS.get(name)(parameters)
    .catch((error) => (signal.aborted ? [] : [failure(error, make("button", { onclick: show }, "Try again"))]));
  if (signal.aborted) return;
  view.replaceChildren(...content);
  view.ariaBusy = false;
}

// What a person does

function searchWith(source) {
  const given = Object.entries({ ...source, ...Object.fromEntries(new FormData(options)) });
  history.pushState(null, "", link("search", given.filter(([, value]) => value)));
  show();
}

function take(file) {
  if (!file) return;
  chosenFile = file;
  searchWith({ upload: "1" });
}

options.onsubmit = (event) => {
  event.preventDefault();
  searchWith(address()[1]);
};
document.getElementById("file").onchange = ({ target }) => {
  take(target.files[0]);
  target.value = "";
};
document.onpaste = (event) => take(event.clipboardData.files[0]);
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") take(event.dataTransfer.files[0]);
  });
}
onhashchange = show;
show();
