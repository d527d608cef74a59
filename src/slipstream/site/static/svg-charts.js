// Small charts in plain SVG, so that the front page does not need Plotly.
"use strict";

// Returns a function from a value to a y coordinate. The axis covers at least `minSpan`.
function createYScale(low, high, minSpan, top, bottom) {
  const span = Math.max(high - low, minSpan) || 1;
  return (value) => {
    const fraction = clampValue(0.5 + (value - (low + high) / 2) / span, 0, 1);
    return (bottom + (top - bottom) * fraction).toFixed(1);
  };
}

function createSparkline(logValues) {
  const points = [...logValues.entries()].filter(([, value]) => Number.isFinite(value));
  if (points.length < 2) return null;
  // The axis spans at least 25%, so that noise looks flat.
  const getY = createYScale(...getExtent(logValues), Math.log(1.25), 2, 22);
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const getX = (i) => (2 + (116 * (i - first)) / (last - first)).toFixed(1);
  const path = points.map(([i, value]) => `${getX(i)},${getY(value)}`).join(" ");
  const attributes = { class: "sparkline", viewBox: "0 0 120 24", "aria-hidden": true };
  return createSvgElement("svg", attributes, createSvgElement("polyline", { points: path }));
}

// `between` are the x positions on either side of the change point, and `fit` is [x, level] pairs.
function createChangePointChart({ values, between, levels, fit, unit }) {
  const [width, height, inset] = [320, 84, 5];
  const [low, high] = getExtent(levels);
  // Outliers are clamped to the edge, so that they do not flatten the step.
  const [minValue, maxValue] = getExtent([...values, ...levels]);
  const range = [Math.max(minValue, 2 * low - high), Math.min(maxValue, 2 * high - low)];
  const getY = createYScale(...range, 0, inset, height - inset);
  const getX = (i) =>
    (inset + ((width - 2 * inset) * i) / Math.max(values.length - 1, 1)).toFixed(1);
  const dots = [...values.entries()]
    .filter(([, value]) => Number.isFinite(value))
    .map(([i, value]) => `M${getX(i)} ${getY(value)}h0`);
  const getEndX = (i) => getX(Math.max(0, (fit[i + 1]?.[0] ?? values.length) - 1));
  const segments = fit.map(
    ([x, level], i) => `M${getX(Math.max(x, 0))} ${getY(level)}H${getEndX(i)}`,
  );
  const [from, to] = between.map((x, i) => `${getX(x)} ${getY(levels[i])}`);
  const endX = getEndX(fit.findLastIndex(([x]) => x <= between[1]));
  const label = `From ${formatQuantity(levels[0], unit)} to ${formatQuantity(levels[1], unit)}`;
  return createSvgElement(
    "svg",
    { class: "step-chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    createSvgElement("path", { class: "dots", d: dots.join("") }),
    createSvgElement("path", { class: "fit", d: segments.join("") }),
    createSvgElement("path", { class: "step", d: `M${from}L${to}H${endX}` }),
  );
}

// A bar from the center, to the right for an increase. It is full length at a factor of two.
function createChangeBar(change, colorName) {
  const width = 40 * Math.min(1, Math.abs(Math.log2(Math.max(1 + change, 0)))) || 0;
  return createSvgElement(
    "svg",
    { class: `bar ${colorName}`, viewBox: "0 0 80 12", "aria-hidden": true },
    createSvgElement("rect", { x: change > 0 ? 40 : 40 - width, y: 2, width, height: 8, rx: 1 }),
    createSvgElement("path", { d: "M40 0V12" }),
  );
}
