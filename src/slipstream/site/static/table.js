// Sortable tables.
"use strict";

const DEFAULT_MAX_ROWS = 100;

// Both functions take a row. A column without `getSortKey` is not sortable.
function defineColumn(label, className, renderCell, getSortKey = null) {
  return { label, className, renderCell, getSortKey };
}

// `sortName` is the URL key that holds the sort order. Columns that are entirely empty are omitted.
function createTable(columns, rows, { sortName, maxRows = DEFAULT_MAX_ROWS } = {}) {
  const container = createDiv("table");
  function renderTable() {
    const order = (sortName && getUrlState().get(sortName)) || "";
    const visibleRows = sortRows(rows, columns, order).slice(0, maxRows);
    const hasContent = (cell) => [cell].flat(Infinity).some((part) => part || part === 0);
    const visibleColumns = columns
      .map((column) => ({ ...column, cells: visibleRows.map((row) => column.renderCell(row)) }))
      .filter(({ cells }) => cells.some(hasContent));
    const headers = visibleColumns.map((column) => createHeader(column, order));
    const createCells = (i) =>
      visibleColumns.map(({ className, cells }) => createElement("td", { className }, cells[i]));
    const body = visibleRows.map((_, i) => createElement("tr", {}, createCells(i)));
    const head = createElement("thead", {}, createElement("tr", {}, headers));
    const buttonText = `Show all ${rows.length.toLocaleString("en")}`;
    setChildren(container, [
      createElement("table", {}, head, createElement("tbody", {}, body)),
      rows.length > maxRows && createButton(buttonText, showAllRows),
    ]);
  }
  function showAllRows() {
    const shownCount = maxRows;
    maxRows = Infinity;
    renderTable();
    container.querySelectorAll("tbody tr")[shownCount].querySelector("a")?.focus();
  }
  function createHeader({ label, getSortKey, className }, order) {
    if (!getSortKey || !sortName) return createElement("th", { className, scope: "col" }, label);
    const name = label.toLowerCase();
    const ariaSort = { [name]: "ascending", [`-${name}`]: "descending" }[order] ?? null;
    const isDescending = ariaSort ? ariaSort === "ascending" : className.includes("number");
    const button = createElement("button", { id: `${sortName}-${name}` }, label);
    button.onclick = () => {
      replaceUrlState({ [sortName]: (isDescending ? "-" : "") + name });
      renderTable();
      document.getElementById(button.id)?.focus();
    };
    return createElement("th", { className, scope: "col", ariaSort }, button);
  }
  renderTable();
  return container;
}

// Rows without a sort key go last in both directions.
function sortRows(rows, columns, order) {
  const column = columns.find(({ label }) => label.toLowerCase() === order.replace(/^-/, ""));
  if (!column?.getSortKey) return rows;
  const sign = order.startsWith("-") ? -1 : 1;
  const isMissing = (value) => value === null || value === undefined || Number.isNaN(value);
  const compareKeys = (a, b) => sign * (typeof a === "string" ? compareNatural(a, b) : a - b || 0);
  return rows
    .map((row) => [column.getSortKey(row), row])
    .sort(([a], [b]) => isMissing(a) - isMissing(b) || (isMissing(a) ? 0 : compareKeys(a, b)))
    .map(([, row]) => row);
}
