// The graph of series across commits: values, intervals, fitted levels, tags, causes and failures.
"use strict";

const MAX_LINES = 40;
const MAX_LINES_WITH_INTERVALS = 8;
const MAX_MARKERS = 4000;
// The y axis spans at least this fraction of the value, so that noise looks small.
const MIN_RELATIVE_SPAN = 0.1;

// `scale` is linear, log or relative. `band` is a change point to shade, and `initialRange` is the
// first and last commit index to show.
function createHistoryGraph(data, seriesList, { scale, band, initialRange, onZoom }) {
  const getName = createNameFormatter(data, seriesList);
  const lines = seriesList.map((series, i) => {
    const firstLevel = series.levels.values().next().value ?? getLatestValue(series);
    const baseline = (scale === "relative" && Math.abs(firstLevel)) || 1;
    return { series, name: getName(series), color: getLineColor(i), getY: (y) => y / baseline };
  });
  const commitIndices = getCommitIndices(seriesList);
  const [from, to] = ["from", "to"].map(
    (name, i) => findCommit(getUrlState().get(name), commitIndices)?.index ?? initialRange?.[i],
  );
  const padRange = (low, high) => [low - 0.4 - (high - low) / 100, high + 0.4 + (high - low) / 100];
  const fullRange = padRange(commitIndices[0], commitIndices.at(-1));
  const hint = isTouchScreen()
    ? "Tap a point to see its commit."
    : "Drag to zoom, double-click to reset. Click a point or use the arrow keys to see its commit.";
  const readout = createElement(
    "div",
    { className: "readout", ariaLive: "polite" },
    createNote(hint),
  );

  const node = createGraph("History", () => {
    const range = padRange(...getExtent([from ?? commitIndices[0], to ?? commitIndices.at(-1)]));
    const hasMarkers = sumBy(seriesList, (series) => series.commitIndices.length) <= MAX_MARKERS;
    const markerSize = hasMarkers ? (commitIndices.length > 80 ? 4 : 7) : 0;
    const traces = [
      ...(lines.length <= MAX_LINES_WITH_INTERVALS ? lines.map(createIntervalTrace) : []),
      ...lines.map((line) => createValueTrace(line, data.unit, markerSize)),
      ...lines.map(createLevelTrace),
      ...createEventTraces(lines),
    ];
    const relative = { type: "linear", tickformat: ".0%" };
    const yaxis = scale === "relative" ? relative : createValueAxis(data.unit, scale === "log");
    const yRange = getValueRange(lines, range, scale);
    const tags = getTagsInRange(fullRange);
    const tagRules = tags.map(([, index]) => createRule(index, "line", "solid"));
    const layout = {
      xaxis: createCommitAxis(range, node.clientWidth),
      yaxis: { ...yaxis, range: yRange, ...(scale === "log" && yRange && getLogTicks(yRange)) },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes: [...(band ? [createBand(band)] : []), ...tagRules, ...createEditRules(lines)],
      annotations: createTagLabels(tags, range, node.clientWidth),
    };
    return { traces, layout, onReady: addListeners };
  });

  function handleZoom(change) {
    const isReset = change["xaxis.autorange"];
    if (!isReset && !("xaxis.range[0]" in change)) return;
    const range = isReset ? fullRange : node.layout.xaxis.range;
    const visible = commitIndices.filter((index) => index >= range[0] && index <= range[1]);
    const [from, to] = [visible[0], visible.at(-1)].map((index) => site.commits[index]?.shortHash);
    replaceUrlState(isReset && !initialRange ? { from: null, to: null } : { from, to });
    onZoom?.();
    const { tickvals, ticktext } = getCommitTicks(range, node.clientWidth);
    const yRange =
      "yaxis.range[0]" in change ? node.layout.yaxis.range : getValueRange(lines, range, scale);
    Plotly.relayout(node, {
      "xaxis.range": [...range],
      "xaxis.tickvals": tickvals,
      "xaxis.ticktext": ticktext,
      annotations: createTagLabels(getTagsInRange(fullRange), range, node.clientWidth),
      "yaxis.range": yRange,
      "yaxis.tickvals": scale === "log" && yRange ? getLogTicks(yRange).tickvals : null,
    });
  }

  let cursor = commitIndices.length;
  function moveCursor(target, line = null) {
    cursor = clampValue(target, 0, commitIndices.length - 1);
    setChildren(readout, renderReadout(commitIndices[cursor], line ? [line] : lines, data.unit));
    const shapes = node.layout.shapes.filter((shape) => shape.name !== "cursor");
    shapes.push({ ...createRule(commitIndices[cursor], "accent", "solid"), name: "cursor" });
    Plotly.relayout(node, { shapes });
  }

  function addListeners() {
    node.tabIndex = 0;
    node.on("plotly_relayout", handleZoom);
    node.on("plotly_click", ({ points: [point] }) => {
      const target = commitIndices.findIndex((index) => index >= point.x);
      const clickedLine = lines.find((line) => line.color === point.data.meta);
      moveCursor(target, clickedLine);
    });
    node.onkeydown = (event) => {
      const offset = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!offset || event.altKey) return;
      event.preventDefault();
      moveCursor(cursor + offset * (event.shiftKey ? 10 : 1));
    };
  }

  if (getUrlState().has("benchmark"))
    for (const line of lines) line.urlChanges = getSeriesUrlState(line.series);
  const legends = createDiv("keys", createLegend(lines), createMarkerLegend(seriesList));
  return createDiv("panel", node, legends, readout);
}

function createMarkerLegend(seriesList) {
  const hasContextChange = seriesList.some((series) => series.contextChanges.size);
  const hasFailure = seriesList.some((series) => series.state.includes(FAILED));
  const hasUnusedValue = seriesList.some((series) =>
    series.state.some((state, cell) => state === REUSED || isExcluded(series, cell)),
  );
  return createList("legend muted", [
    hasContextChange && [createSpan("warn", "◆"), " setup or benchmark changed"],
    hasFailure && [createSpan("bad", "✕"), " failed"],
    hasUnusedValue && "○ not used to find steps",
  ]);
}

// Describes the selected commit below the graph.
function renderReadout(commitIndex, lines, unit) {
  const commit = site.commits[commitIndex];
  const points = lines
    .map((line) => ({ ...line, cell: line.series.commitIndices.indexOf(commitIndex) }))
    .filter(({ cell }) => cell >= 0);
  const values = points.slice(0, MAX_LINES_WITH_INTERVALS).map(({ series, color, cell }) => {
    const status = series.state[cell] === FAILED ? "failed" : "skipped";
    return createSpan(
      "value",
      createSwatch(color),
      formatQuantity(series.value[cell], unit) || status,
    );
  });
  const changes = points.flatMap(({ series, cell }) => series.contextChanges.get(cell) ?? []);
  const notes = getUnique(changes.map(([, text]) => text)).join("; ");
  const { series, cell } = points[0] ?? {};
  const summary = [renderCommit(commit), formatDate(commit.date)];
  if (cell > 0) {
    const previous = series.commitIndices[cell - 1];
    summary.push(
      createCompareLink(series.sequence, previous, commitIndex, "compare with previous"),
    );
  }
  return [
    createParagraph("", joinNodes(summary, " · ")),
    createParagraph("", values, createSpan("muted", notes)),
  ];
}

function createEditRules(lines) {
  const edits = lines.flatMap(({ series }) =>
    [...series.contextChanges]
      .filter(([, changes]) => hasBenchmarkEdit(changes))
      .map(([cell]) => series.commitIndices[cell] - 0.5),
  );
  return getUnique(edits).map((commitIndex) => createRule(commitIndex, "warn", "dot"));
}

// Returns a vertical line across the graph.
function createRule(x, colorName, dash) {
  const line = { dash, width: 1, color: getThemeColor(colorName) };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, layer: "below", line };
}

function createBand(changePoint) {
  const colorName = getVerdictColor(changePoint) || "muted";
  const rule = createRule(changePoint.previous, colorName, "solid");
  return {
    ...rule,
    type: "rect",
    x1: changePoint.commit,
    fillcolor: rule.line.color,
    opacity: 0.14,
  };
}

function getTagsInRange([low, high]) {
  return site.tags.filter(([, index]) => index >= low && index <= high).sort((a, b) => b[1] - a[1]);
}

// `tags` are newest first. Where labels would overlap, the newer tag keeps its label.
function createTagLabels(tags, [low, high], width) {
  const labels = [];
  for (const [name, x] of tags.filter(([, index]) => index >= low && index <= high)) {
    const gapPixels = ((labels.at(-1)?.x ?? Infinity) - x) * (width / (high - low));
    const text = formatPlotText(truncateText(name, 12));
    if (gapPixels > 80)
      labels.push({ x, y: 1, yref: "paper", yanchor: "bottom", showarrow: false, text });
  }
  return labels;
}

function getValueRange(lines, [first, last], scale) {
  const values = lines.flatMap(({ series, getY }) =>
    series.commitIndices.flatMap((x, cell) =>
      x >= first && x <= last ? getY(series.scaled[cell]) : [],
    ),
  );
  const [low, high] = getExtent(scale === "log" ? values.map(Math.log10) : values);
  if (low > high) return undefined;
  const minSpan =
    scale === "log" ? Math.log10(1 + MIN_RELATIVE_SPAN) : MIN_RELATIVE_SPAN * Math.abs(high) || 1;
  const halfSpan = 0.58 * Math.max(high - low, minSpan);
  return [(low + high) / 2 - halfSpan, (low + high) / 2 + halfSpan];
}
