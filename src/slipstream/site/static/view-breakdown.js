// The tabs that break a time into parts: stacked phases, and launch time next to device time.
"use strict";

const MAX_BARS = 30;
const MAX_HISTORY_GRAPHS = 4;

function findPhaseParameter(data) {
  return data.parameters.filter(hasMultipleValues).find(({ name }) => name === "phase");
}

function hasLaunchTime(series) {
  return Number.isFinite(series.launch?.[series.latest]);
}

function renderPhasesTab(data, state) {
  const phase = findPhaseParameter(data);
  const [selected, controls] = selectSeries(data, state, {
    freeParameter: phase,
    isSingleMachine: true,
  });
  const getLastCommit = (series) => series.commitIndices[series.last];
  const allGroups = groupSeries(data, selected.filter(hasValue), phase)
    .map(({ members, name }) => {
      const current = members.filter((series) => series.isCurrent);
      const [, last] = getExtent(current.map(getLastCommit));
      const hasFailed = members.some(
        (series) => !series.isCurrent && getLastCommit(series) === last,
      );
      return { members, current, name, total: sumBy(current, getLatestValue), hasFailed };
    })
    .filter((group) => group.current.length);
  const groups = allGroups.slice(0, MAX_BARS);
  if (!groups.length) return [createDiv("controls", controls), createNoValueNote()];
  const parts = phase.values.map((value, i) => {
    const findSeries = (members) => members.find((series) => series.values[phase.index] === value);
    return { name: stripQuotes(value), color: getLineColor(i), column: "value", findSeries };
  });
  const bars = parts.map((part) => {
    const members = groups.map(({ current }) => part.findSeries(current));
    const values = members.map((series) => series && getLatestValue(series));
    const lengths = values.map((value, i) => value / groups[i].total);
    const labels = values.map((value) => formatQuantity(value, data.unit));
    const hoverTexts = labels.map((label, i) => `${label}, ${Math.round(100 * lengths[i])}%`);
    return { ...part, lengths, labels, hoverTexts };
  });
  const names = groups.map(({ name, total, hasFailed }) =>
    joinNodes([name, hasFailed ? "a phase failed" : formatQuantity(total, data.unit)], ": ").join(
      "",
    ),
  );
  function createStackedGraph({ members }) {
    const areas = parts.map((part) => ({ ...part, series: part.findSeries(members) }));
    const measured = areas.filter((area) => area.series);
    return createPartsGraph(measured, data.unit, "total");
  }
  const layout = { barmode: "stack", xaxis: { tickformat: ".0%", range: [0, 1] } };
  return [
    createDiv("controls", controls),
    createBarPanel("Share of each phase", names, bars, layout),
    createTruncationNote(groups.length, allGroups.length),
    createHistorySection(allGroups, (group) => group.name, createStackedGraph),
  ];
}

function renderLaunchTab(data, state) {
  const [selected, controls] = selectSeries(data, state, { isSingleMachine: true });
  const seriesList = selected.filter((series) => series.isCurrent && hasLaunchTime(series));
  const shown = seriesList.slice(0, MAX_BARS);
  if (!shown.length)
    return [createDiv("controls", controls), createNote("None of these cases used a GPU.")];
  const getName = createNameFormatter(data, seriesList);
  const parts = [
    { column: "launch", name: "launch: until the call returns", color: getLineColor(1) },
    { column: "device", name: "device: until the GPU is done", color: getLineColor(0) },
  ];
  const bars = parts.map((part) => {
    const lengths = shown.map((series) => series[part.column][series.latest]);
    const labels = lengths.map((length) => formatQuantity(length, "seconds"));
    return { ...part, lengths, labels, hoverTexts: labels };
  });
  const lengths = bars.flatMap((bar) => bar.lengths);
  const [scale, scaleSelect] = createScaleSelect(state, lengths);
  const layout = { barmode: "group", xaxis: createValueAxis("seconds", scale === "log", lengths) };
  const getParts = (series) => parts.map((part) => ({ ...part, series }));
  return [
    createDiv("controls", controls, scaleSelect),
    createBarPanel("Launch and device time", shown.map(getName), bars, layout),
    createTruncationNote(shown.length, seriesList.length),
    createHistorySection(seriesList, getName, (series) =>
      createPartsGraph(getParts(series), "seconds"),
    ),
  ];
}

function createHistorySection(items, getName, createItemGraph) {
  const panels = items.slice(0, MAX_HISTORY_GRAPHS).map((item) => {
    const name = getName(item);
    return createDiv("panel", name && createElement("h3", {}, name), createItemGraph(item));
  });
  const note = createTruncationNote(panels.length, items.length);
  return createSection("Across commits", createDiv("pairs", panels), note);
}

function createBarPanel(label, names, bars, layout) {
  const isStacked = layout.barmode === "stack";
  const tickvals = [...names.keys()];
  const traces = bars.map(({ name, lengths, labels, hoverTexts, color }) => ({
    type: "bar",
    orientation: "h",
    name: formatPlotText(name),
    y: tickvals,
    x: lengths,
    marker: { color },
    text: labels.map((text) => formatPlotText(text)),
    textposition: isStacked ? "inside" : "outside",
    cliponaxis: false,
    textangle: 0,
    insidetextanchor: "middle",
    insidetextfont: { color: "#fff" },
    hovertext: hoverTexts.map((text) => formatPlotText(name, text)),
    hoverinfo: "text",
  }));
  function buildFigure(node) {
    const maxLength = Math.floor(node.clientWidth / 18);
    const ticktext = names.map((name) => `${formatPlotText(truncateText(name, maxLength))} `);
    const yaxis = { tickvals, ticktext, autorange: "reversed", showgrid: false, fixedrange: true };
    const margin = { t: 26, r: isStacked ? 20 : 60, b: 30, l: 12 };
    const uniformtext = { mode: "hide", minsize: 11 };
    return { traces, layout: { ...layout, yaxis, margin, bargap: 0.3, uniformtext } };
  }
  const graph = createGraph(label, buildFigure, 70 + names.length * 48);
  return createDiv("panel", graph, createLegend(bars));
}

// In a stack, a phase that did not exist counts as zero. A commit at which a phase failed or was
// skipped has no total, and is omitted.
function createPartsGraph(parts, unit, stackgroup = "") {
  const getGaps = ({ series }) => series.commitIndices.filter((_, i) => series.state[i] >= FAILED);
  const gaps = new Set(stackgroup ? parts.flatMap(getGaps) : []);
  const traces = parts.map(({ series, column, name, color }) => {
    const [values, indices] = [series[column], series.commitIndices];
    const isShown = (_, i) =>
      Number.isFinite(values[i]) && !isExcluded(series, i) && !gaps.has(indices[i]);
    const cells = filterCells(series, isShown);
    const text = cells.map((cell) => {
      const { shortHash, subject } = getCommit(series, cell);
      return formatPlotText(
        `${formatQuantity(values[cell], unit)}, ${name}`,
        `${shortHash} ${subject}`,
      );
    });
    const [x, y] = [indices, values].map((items) => cells.map((cell) => items[cell]));
    const mode = cells.length > 40 ? "lines" : "lines+markers";
    const style = { mode, line: { width: 1.5, color }, marker: { size: 5 } };
    return { x, y, text, hoverinfo: "text", name: formatPlotText(name), stackgroup, ...style };
  });
  const [first, last] = getExtent(parts.flatMap(({ series }) => series.commitIndices));
  function buildFigure({ clientWidth }) {
    const xaxis = { ...createCommitAxis([first - 0.3, last + 0.3], clientWidth), fixedrange: true };
    const yaxis = { ...createValueAxis(unit, false), rangemode: "tozero", fixedrange: true };
    return { traces, layout: { xaxis, yaxis } };
  }
  return createGraph("Across commits", buildFigure, 280);
}
