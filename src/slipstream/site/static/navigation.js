// The URL fragment (`#name=value&...`) holds a view's whole state. Links and controls update it.
"use strict";

function getUrlState() {
  return new URLSearchParams(location.hash.slice(1));
}

// Returns the fragment `base` with `urlChanges` applied. A null or false value removes its key.
function buildUrl(urlChanges, base = "") {
  const state = new URLSearchParams(base);
  for (const [name, value] of Object.entries(urlChanges)) {
    if (value === null || value === undefined || value === false) state.delete(name);
    else state.set(name, value);
  }
  return `#${state}`;
}

function buildUpdatedUrl(urlChanges) {
  return buildUrl(urlChanges, getUrlState());
}

function navigateTo(urlChanges) {
  location.hash = buildUpdatedUrl(urlChanges);
}

// Records state that is already on screen, such as a zoom, without a browser history entry.
function replaceUrlState(urlChanges) {
  history.replaceState(null, "", buildUpdatedUrl(urlChanges));
}

function createLink(state, ...children) {
  return createElement("a", { href: buildUrl(state) }, children);
}

// The href is rebuilt on use, because a zoom or a search may have changed the URL since rendering.
function createUpdateLink(urlChanges, properties, ...children) {
  const link = createElement("a", properties, children);
  const updateHref = () => (link.href = buildUpdatedUrl(urlChanges));
  for (const type of ["focus", "pointerenter", "click"]) link.addEventListener(type, updateHref);
  updateHref();
  return link;
}

function createTabs(label, items, selected) {
  const links = items.map(([value, text, urlChanges]) => {
    const ariaCurrent = value === selected ? "page" : null;
    return createUpdateLink(urlChanges, { id: `${label}-${value}`, ariaCurrent }, text);
  });
  return createElement("nav", { className: "tabs", ariaLabel: label }, links);
}

// `options` are [value, text] pairs. Returns false if there are fewer than two.
function createSelect(id, label, options, selected, onChange = null) {
  onChange ??= (value) => navigateTo({ [id]: value || null });
  const select = createElement("select", { id, onchange: () => onChange(select.value) });
  for (const [value, text] of options)
    select.add(new Option(text, value, false, value === selected));
  const caption = createElement("label", { htmlFor: id }, label);
  return options.length > 1 && createDiv("field", caption, select);
}

// Returns a search input and a container that shows `renderMatches(items that match the input)`.
function createSearchBox(label, items, getText, renderMatches) {
  const input = createElement("input", { id: "search", type: "search", placeholder: label });
  const container = createElement("div");
  function updateResults() {
    const terms = input.value.toLowerCase().split(/\s+/);
    const isMatch = (item) => terms.every((term) => getText(item).toLowerCase().includes(term));
    setChildren(container, [renderMatches(items.filter(isMatch))]);
  }
  input.ariaLabel = label;
  input.value = getUrlState().get("search") ?? "";
  input.oninput = () => {
    replaceUrlState({ search: input.value || null });
    updateResults();
  };
  updateResults();
  return [input, container];
}
