// The sweep tab: a benchmark's latest values across one parameter, and its cliffs.
"use strict";

function renderSweepTab(data, state) {
  const choices = data.parameters.filter(hasMultipleValues);
  const longest = findMax(choices, ({ values }) => values.length);
  const parameter = choices.find(({ key }) => key === state.get("across")) ?? longest;
  const [selected, controls] = selectSeries(data, state, { freeParameter: parameter });
  const seriesList = selected.filter(
    (series) => series.isCurrent && parameter.ranks.has(series.values[parameter.index]),
  );
  const rateUnits = getUnique(seriesList.flatMap((series) => [...getThroughputs(series).keys()]));
  const measures = [...rateUnits.map((unit) => [unit, `G${unit}`]), ["value", "time"]];
  const [measure] = measures.find(([value]) => value === state.get("measure")) ?? measures[0];
  const isRate = measure !== "value";
  const getY = isRate ? (series) => getThroughputs(series).get(measure) : getLatestValue;
  const [scale, scaleSelect] = createScaleSelect(state, seriesList.map(getY));
  const groups = groupSeries(data, seriesList, parameter);
  const lines = groups.slice(0, MAX_LINES).map((group, i) => {
    const urlChanges = getSeriesUrlState(group.members[0], parameter);
    return { ...group, color: getLineColor(i), urlChanges };
  });
  const cliffs = seriesList.filter(({ cliff }) => cliff);
  const options = { getY, unit: isRate ? measure : data.unit, isLog: scale === "log" };
  const graph = createGraph("Sweep", (node) =>
    buildSweepFigure(node, data, parameter, lines, options),
  );
  const cliffHint = cliffs.length > 0 && "A ring marks a cliff. ";
  const hint = createNote(
    "Each case's latest value. ",
    cliffHint,
    "Click a point for its history.",
  );
  const panel = createDiv("panel", graph, createLegend(lines), createDiv("readout", hint));
  const axisOptions = choices.map(({ key, name }) => [key, name]);
  const setMeasure = (value) => navigateTo({ measure: value, axis: null });
  const axisSelect = createSelect("across", "across", axisOptions, parameter.key);
  const measureSelect = createSelect("measure", "measure", measures, measure, setMeasure);
  return [
    createDiv("controls", axisSelect, measureSelect, controls, scaleSelect),
    lines.length ? panel : createNoValueNote(),
    createTruncationNote(lines.length, groups.length),
    cliffs.length > 0 && createCliffSection(data, cliffs),
  ];
}

function buildSweepFigure(node, data, parameter, lines, { getY, unit, isLog }) {
  const getValue = (series) => series.values[parameter.index];
  const used = new Set(lines.flatMap((line) => line.members.map(getValue)));
  const values = parameter.values.filter((value) => used.has(value));
  const isNumeric = values.every((value) => value.trim() && Number.isFinite(Number(value)));
  const positions = new Map(values.map((value, i) => [value, isNumeric ? Number(value) : i]));
  const getX = (series) => positions.get(getValue(series));
  const getText = (series) =>
    formatPlotText(
      [formatQuantity(getLatestValue(series), data.unit), ...formatThroughputs(series)].join(", "),
      formatValues(series),
      series.cliff &&
        `${formatFactor(series.cliff.factor)} as long as ${formatValues(series.cliff.peer)}`,
      `${getCommit(series, series.latest).shortHash} on ${series.sequence.name}`,
    );
  const points = lines.map((line) => line.members.toSorted((a, b) => getX(a) - getX(b)));
  const traces = lines.map(({ color }, i) => {
    const [x, y, text] = [points[i].map(getX), points[i].map(getY), points[i].map(getText)];
    const style = { mode: "lines+markers", line: { width: 2, color }, marker: { size: 7 } };
    return { x, y, text, hoverinfo: "text", name: "values", ...style };
  });
  const cliffs = points.flat().filter(({ cliff }) => cliff);
  const marker = {
    symbol: "circle-open",
    size: 17,
    color: getThemeColor("bad"),
    line: { width: 2 },
  };
  const [x, y] = [cliffs.map(getX), cliffs.map(getY)];
  traces.push({ x, y, name: "cliffs", mode: "markers", marker, hoverinfo: "skip" });
  const stride = Math.ceil(values.length / 30);
  const ticks = values.filter((_, i) => i % stride === 0);
  const xaxis = {
    title: { text: formatPlotText(parameter.name) },
    type: isNumeric && shouldUseLogAxis([...positions.values()]) ? "log" : "linear",
    tickvals: ticks.map((value) => positions.get(value)),
    ticktext: ticks.map((value) => formatPlotText(truncateText(stripQuotes(value), 24))),
    showgrid: false,
  };
  const yaxis = { ...createValueAxis(unit, isLog, points.flat().map(getY)), rangemode: "tozero" };
  const openHistory = ({ points: [{ curveNumber, pointIndex }] }) =>
    navigateTo({ ...getSeriesUrlState(points[curveNumber][pointIndex]), view: null, axis: null });
  return { traces, layout: { xaxis, yaxis }, onReady: () => node.on("plotly_click", openHistory) };
}

function createCliffSection(data, cliffs) {
  const peers = cliffs.map(({ cliff }) => cliff.peer);
  const getName = createNameFormatter(data, [...cliffs, ...peers]);
  const renderCase = (series) =>
    createLink({ benchmark: data.benchmark.name, ...getSeriesUrlState(series) }, getName(series));
  const formatTime = (series) => formatQuantity(getLatestValue(series), data.unit);
  const renderFactor = ({ cliff }) => createSpan("strong bad", formatFactor(cliff.factor));
  const columns = [
    defineColumn("Case", "name", renderCase),
    defineColumn("Time", "number", formatTime),
    defineColumn("For equal work", "number", renderFactor),
    defineColumn("Fastest peer", "name", ({ cliff }) => renderCase(cliff.peer)),
    defineColumn("Peer time", "number", ({ cliff }) => formatTime(cliff.peer)),
  ];
  const rows = cliffs.toSorted((a, b) => b.cliff.factor - a.cliff.factor);
  const note = createNote(
    "These take several times as long as a case that does about the same work.",
  );
  return createSection("Cliffs", note, createTable(columns, rows, { maxRows: 25 }));
}
