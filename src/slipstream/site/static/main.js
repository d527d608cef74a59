// Renders the view that the URL selects. A view function returns [title, ...elements].
"use strict";

let latestRenderId = 0;
let currentViewKey = null;

function selectView(state) {
  if (state.has("benchmark")) return renderBenchmarkView;
  if (state.has("alert")) return renderAlertView;
  const views = new Map([
    ["alerts", renderAlertsView],
    ["compare", renderCompareView],
    ["machines", renderMachinesView],
  ]);
  return views.get(state.get("view")) ?? renderFrontView;
}

function renderNotFound(explanation) {
  const heading = createHeading("Not found", createNote(explanation));
  return ["Not found", heading, createLink({}, "See all benchmarks")];
}

function renderError(error) {
  const note = createNote(
    `${error.message}. The site may have been republished since this page was opened.`,
  );
  const reload = createButton("Reload", () => location.reload());
  return ["Error", createHeading("This page cannot be shown", note), reload];
}

async function renderPage() {
  const renderId = ++latestRenderId;
  const [state, main] = [getUrlState(), document.getElementById("view")];
  const renderView = selectView(state);
  main.ariaBusy = "true";
  const [title, ...elements] = await Promise.resolve(state).then(renderView).catch(renderError);
  if (renderId !== latestRenderId) return;

  const focusedId = document.activeElement.id;
  for (const node of main.querySelectorAll(".graph")) window.Plotly?.purge(node);
  document.title = `${title} · ${site.project}`;
  renderHeader(renderView);
  setChildren(main, elements);
  const viewKey = `${renderView.name} ${title}`;
  if (viewKey === currentViewKey) {
    document.getElementById(focusedId)?.focus({ preventScroll: true });
  } else if (currentViewKey !== null) {
    scrollTo(0, 0);
    main.focus({ preventScroll: true });
  }
  currentViewKey = viewKey;
  for (const node of main.querySelectorAll(".graph")) {
    const showError = ({ message }) =>
      node.replaceWith(createNote(`The graph cannot be drawn: ${message}.`));
    await node.drawGraph().catch(showError);
  }
  if (renderId === latestRenderId) main.ariaBusy = "false";
}

function renderHeader(view) {
  function createNavLink(text, state, ...views) {
    const ariaCurrent = views.includes(view) ? "page" : null;
    return createElement("a", { href: buildUrl(state), ariaCurrent }, text);
  }
  const ariaLabel = "Switch between light and dark";
  setChildren(document.getElementById("top"), [
    createElement("a", { className: "project", href: "#" }, site.project),
    createElement("nav", { ariaLabel: "Site" }, [
      createNavLink("Benchmarks", {}, renderFrontView, renderBenchmarkView),
      createNavLink("Alerts", { view: "alerts" }, renderAlertsView, renderAlertView),
      createNavLink("Compare", { view: "compare" }, renderCompareView),
      createNavLink("Machines", { view: "machines" }, renderMachinesView),
      createElement("a", { href: "regressions.xml" }, "Feed"),
    ]),
    createElement("button", { id: "theme", ariaLabel, onclick: toggleTheme }),
  ]);
}

// If the browser denies access to localStorage, the theme lasts until the page is closed.
function accessStorage(callback) {
  try {
    return callback(localStorage);
  } catch {
    return null;
  }
}

// Switching to the system's theme removes the override, so the page follows the system again.
function toggleTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = next === system ? "" : next;
  accessStorage((storage) => storage.setItem("slipstream-theme", style.colorScheme));
  renderPage();
}

function startApp() {
  document.documentElement.style.colorScheme =
    accessStorage((storage) => storage.getItem("slipstream-theme")) ?? "";
  addEventListener("hashchange", renderPage);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", renderPage);
  addEventListener("keydown", (event) => {
    const search = document.getElementById("search");
    if (event.key !== "/" || !search || event.target.matches("input, select")) return;
    event.preventDefault();
    search.focus();
  });
  renderPage();
}
