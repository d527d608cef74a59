// The Plotly traces of a history graph. A line is {series, name, color, getY(value)}.
"use strict";

function createValueTrace({ series, name, color, getY }, unit, markerSize) {
  const points = [];
  for (const cell of filterCells(series, (state) => state <= REUSED)) {
    // An empty point breaks the line where the benchmark was edited.
    if (hasBenchmarkEdit(series.contextChanges.get(cell))) points.push({ symbol: "circle" });
    const { index, shortHash, subject, date, note } = getCommit(series, cell);
    const [low, high] = getInterval(series, cell).map((bound) => formatQuantity(bound, unit));
    const value =
      formatQuantity(series.value[cell], unit) + (low === high ? "" : `  (${low} to ${high})`);
    const isScaled = series.scaled[cell] !== series.value[cell];
    const scaled = isScaled && `drawn at ${formatQuantity(series.scaled[cell], unit)} (scaled)`;
    const commit = [`${shortHash} ${subject}`, formatDate(date), note];
    const text = formatPlotText(value, scaled, name, commit);
    const symbol = isUsedInFit(series, cell) ? "circle" : "circle-open";
    points.push({ x: index, y: getY(series.scaled[cell]), text, symbol });
  }
  const getColumn = (key) => points.map((point) => point[key] ?? null);
  return {
    x: getColumn("x"),
    y: getColumn("y"),
    text: getColumn("text"),
    name: "values",
    meta: color,
    hoverinfo: "text",
    mode: markerSize ? "lines+markers" : "lines",
    opacity: 0.7,
    line: { width: markerSize ? 0.6 : 1, color },
    marker: { size: markerSize, color, symbol: getColumn("symbol") },
  };
}

function createIntervalTrace({ series, color, getY }) {
  const cells = filterCells(series, (state) => state <= REUSED);
  const getBounds = (bound) =>
    cells.map((cell) => getY(getInterval(series, cell, series.scaled)[bound]));
  const indices = cells.map((cell) => series.commitIndices[cell]);
  const x = [...indices, ...indices.toReversed()];
  const y = [...getBounds(1), ...getBounds(0).reverse()];
  const style = { fill: "toself", fillcolor: color, opacity: 0.16, line: { width: 0 } };
  return { x, y, name: "intervals", mode: "lines", hoverinfo: "skip", ...style };
}

function createLevelTrace({ series, color, getY }) {
  const cells = filterCells(series, (_, cell) => isUsedInFit(series, cell));
  const [x, y] = [[], []];
  let level;
  cells.forEach((cell, i) => {
    const isStart = series.levels.has(cell);
    if (isStart && hasBenchmarkEdit(series.contextChanges.get(cell))) {
      x.push(null);
      y.push(null);
    }
    level = series.levels.get(cell) ?? level;
    if (isStart || i + 1 === cells.length || series.levels.has(cells[i + 1])) {
      x.push(series.commitIndices[cell]);
      y.push(getY(level));
    }
  });
  return { x, y, name: "levels", mode: "lines", line: { width: 2.2, color }, hoverinfo: "skip" };
}

function hasBenchmarkEdit(contextChanges) {
  return contextChanges?.some(([cause]) => cause === "benchmark");
}

// Context changes are drawn along the top of the graph, and failures along the bottom.
function createEventTraces(lines) {
  const [causes, failures] = [new Map(), new Map()];
  const addNote = (notes, x, text) => notes.set(x, (notes.get(x) ?? new Set()).add(text));
  for (const { series, name } of lines) {
    for (const [cell, changes] of series.contextChanges)
      for (const [, text] of changes) addNote(causes, series.commitIndices[cell] - 0.5, text);
    for (const cell of filterCells(series, (state) => state === FAILED)) {
      const text = [name, "failed", series.reasons.get(cell)].filter(Boolean).join(": ");
      addNote(failures, series.commitIndices[cell], text);
    }
  }
  function createTrace(name, notes, height, symbol, color) {
    const [x, y] = [[...notes.keys()], Array(notes.size).fill(height)];
    const text = [...notes.values()].map((texts) =>
      formatPlotText([...texts].slice(0, 6), texts.size > 6 && `and ${texts.size - 6} more`),
    );
    const marker = {
      symbol,
      size: 8,
      color,
      line: { width: symbol === "x-thin" ? 1.5 : 0, color },
    };
    return { name, x, y, yaxis: "y2", mode: "markers", hoverinfo: "text", text, marker };
  }
  return [
    createTrace("causes", causes, 0.98, "diamond", getThemeColor("warn")),
    createTrace("failures", failures, 0.02, "x-thin", getThemeColor("bad")),
  ];
}
