// Helpers shared by the Plotly graphs. Plotly is loaded when the first graph is drawn.
"use strict";

const PALETTE =
  "#3b7ddd #e8833a #2ea87e #c45bb5 #d4a72c #20a4c4 #8a6fe0 #e0566b #7fa03a #a9795b".split(" ");
let plotlyPromise;

function loadPlotly() {
  const { url, integrity } = site.plotly;
  const loadFromCdn = () => loadScript(url, { integrity, crossOrigin: "anonymous" });
  return (plotlyPromise ??= loadScript("plotly.min.js").catch(loadFromCdn));
}

function getLineColor(index) {
  return PALETTE[index] ?? `hsl(${Math.round(index * 137.5) % 360}, 60%, ${index % 2 ? 35 : 72}%)`;
}

function getThemeColor(name) {
  const probe = document.body.appendChild(createElement("i", { style: `color: var(--${name})` }));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

// Escapes and joins label lines. Plotly parses labels as HTML, and %{...} as a template.
function formatPlotText(...lines) {
  const escapeText = (text) => text.replace(/[&<>%]/g, (match) => `&#${match.charCodeAt(0)};`);
  const texts = lines.flat().filter(Boolean);
  return texts.map((text) => escapeText(truncateText(text, 80))).join("<br>");
}

function isTouchScreen() {
  return matchMedia("(pointer: coarse)").matches;
}

function truncateText(text, maxLength) {
  return text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text;
}

// A log axis suits a wide range of values, but cannot show zero or negative ones.
function shouldUseLogAxis(values) {
  const [low, high] = getExtent(values);
  return low > 0 && high > 12 * low;
}

// Returns the selected axis scale and the control that changes it.
function createScaleSelect(state, values, ...extraOptions) {
  const scales = getExtent(values)[1] > 0 ? ["linear", "log"] : ["linear"];
  const options = [...scales.map((scale) => [scale, scale]), ...extraOptions];
  const defaultScale = shouldUseLogAxis(values) ? "log" : "linear";
  const selected = options.find(([value]) => value === state.get("axis"))?.[0] ?? defaultScale;
  return [selected, createSelect("axis", "scale", options, selected)];
}

// Values are plotted in their base unit, and each tick label gets its own SI prefix.
function createValueAxis(unit, isLog, values = []) {
  const symbol = UNIT_SYMBOLS.get(unit);
  const labels = symbol
    ? { tickformat: ".4~s", ticksuffix: symbol }
    : { title: { text: formatPlotText(unit === "unit" ? "" : unit) }, exponentformat: "SI" };
  const ticks = isLog && getLogTicks(getExtent(values.map(Math.log10)));
  return { type: isLog ? "log" : "linear", nticks: 8, ...labels, ...ticks };
}

// Plotly's default log ticks are too dense, and omit the unit between powers of ten.
function getLogTicks([low, high]) {
  const decades = high - low;
  if (!(decades > 0.7)) return { tickvals: null };
  const length = Math.ceil(decades) + 3;
  const powers = Array.from({ length }, (_, i) => 10 ** (Math.floor(low) - 1 + i));
  const multiples = decades > 4 ? [1] : decades > 2.5 ? [1, 3] : [1, 2, 5];
  return { tickvals: powers.flatMap((power) => multiples.map((multiple) => multiple * power)) };
}

// Covers only the visible commits, so it must be called again after each zoom.
function getCommitTicks([low, high], width) {
  const first = Math.max(0, Math.ceil(low));
  const last = Math.min(site.commits.length - 1, Math.floor(high));
  const stride = Math.max(1, Math.ceil((last - first + 1) / Math.max(2, width / 135)));
  const tickvals = [];
  for (let index = first + (stride >> 1); index <= last; index += stride) tickvals.push(index);
  const formatTick = ({ date, shortHash }) => formatPlotText(formatDate(date), shortHash);
  return { tickvals, ticktext: tickvals.map((index) => formatTick(site.commits[index])) };
}

function createCommitAxis(range, width) {
  const ticks = getCommitTicks(range, width);
  return { range, ...ticks, tickangle: 0, showgrid: false, ticks: "outside" };
}

function createLegend(items) {
  const entries = items.map(({ name, color, urlChanges }) => {
    const parts = [createSwatch(color), name];
    return urlChanges ? createUpdateLink(urlChanges, {}, parts) : parts;
  });
  return items.length > 1 && createList("legend", entries);
}

function createTruncationNote(shownCount, totalCount) {
  const text = `Showing ${shownCount} of ${totalCount}. Use the filters above to see the others.`;
  return totalCount > shownCount && createNote(text);
}

function createSwatch(color) {
  return createElement("i", { className: "swatch", style: `background: ${color}` });
}

// Returns a graph container. Once it is in the document, `drawGraph` calls `buildFigure(node)`,
// which returns {traces, layout, onReady}.
function createGraph(label, buildFigure, height = null) {
  const node = createElement("div", { className: "graph", role: "group", ariaLabel: label });
  if (height) node.style.height = `${height}px`;
  node.drawGraph = async () => {
    await loadPlotly();
    if (!node.isConnected) return;
    const { traces, layout, onReady } = buildFigure(node);
    const [line, muted, card, text] = ["line", "muted", "card", "text"].map(getThemeColor);
    const axisColors = { gridcolor: line, tickcolor: line, linecolor: line };
    const axis = { ...axisColors, zeroline: false, automargin: true };
    const family = getComputedStyle(node).fontFamily;
    const themedLayout = {
      margin: { t: 26, r: 12, b: 30, l: 40 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: muted, family, size: 12 },
      hoverlabel: { bgcolor: card, align: "left", font: { color: text, family } },
      modebar: { bgcolor: "transparent", color: muted, activecolor: getThemeColor("accent") },
      showlegend: false,
      hovermode: "closest",
      dragmode: isTouchScreen() ? false : "zoom", // on a touch screen, a drag scrolls the page
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    };
    await Plotly.newPlot(node, traces, themedLayout, {
      responsive: true,
      displaylogo: false,
      showTips: false,
      doubleClick: "autosize",
      modeBarButtons: [["zoom2d", "pan2d", "autoScale2d", "toImage"]],
    });
    onReady?.();
  };
  return node;
}
