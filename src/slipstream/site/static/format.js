// Formatting of numbers, dates and names, and small array utilities.
"use strict";

const UNIT_SYMBOLS = new Map([
  ["seconds", "s"],
  ["bytes", "B"],
  ["B/s", "B/s"],
  ["FLOP/s", "FLOP/s"],
]);
const compareNatural = new Intl.Collator("en", { numeric: true }).compare;

function formatCount(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

// Returns the divisor and the SI-prefixed unit symbol with which to display `value`.
function getUnitScale(value, unit) {
  if (!UNIT_SYMBOLS.has(unit)) return [1, unit === "unit" ? "" : unit];
  const [minPower, maxPower] = unit === "seconds" ? [-3, 0] : [0, 5];
  const power = clampValue(Math.floor(Math.log10(Math.abs(value) || 1) / 3), minPower, maxPower);
  const prefix = ["n", "µ", "m", "", "k", "M", "G", "T", "P"][power + 3];
  return [1000 ** power, prefix + UNIT_SYMBOLS.get(unit)];
}

function clampValue(value, min, max) {
  return Math.max(min, Math.min(max, value));
}

function formatQuantity(value, unit) {
  if (!Number.isFinite(value)) return "";
  const isCount = !UNIT_SYMBOLS.has(unit) && Number.isInteger(value);
  const rounded = isCount ? value : Number(value.toPrecision(UNIT_SYMBOLS.has(unit) ? 3 : 4));
  const [divisor, symbol] = getUnitScale(rounded, unit);
  return `${divisor === 1 ? rounded : Number((rounded / divisor).toPrecision(3))} ${symbol}`.trim();
}

// Returns ["1", "2 ms"]. A unit is omitted where the next value has the same one.
function formatQuantities(values, unit) {
  const texts = values.map((value) => formatQuantity(value, unit));
  return texts.map((text, i) =>
    texts[i + 1]?.endsWith(text.slice(text.indexOf(" "))) ? text.split(" ")[0] : text,
  );
}

function formatTransition(before, after, unit) {
  return formatQuantities([before, after], unit).join(" → ");
}

function getRelativeChange(before, after) {
  return before === after ? 0 : (after - before) / Math.abs(before);
}

function formatFactor(factor) {
  return `${Number(factor.toPrecision(factor < 10 ? 2 : 3)).toLocaleString("en")}×`;
}

function formatChange(change) {
  if (change === null || Math.abs(change) === Infinity) return "from 0";
  if (Number.isNaN(change)) return "";
  if (change >= 2) return formatFactor(1 + change);
  const size = (100 * Math.abs(change)).toFixed(Math.abs(change) < 0.0995 ? 1 : 0);
  return `${Number(size) ? (change > 0 ? "+" : "−") : ""}${size}%`;
}

function formatDate(milliseconds) {
  const date = new Date(milliseconds);
  return Number.isNaN(date.getTime()) ? "" : date.toISOString().split("T")[0];
}

// A parameter value is stored as its Python repr.
function stripQuotes(repr) {
  return repr.replace(/^'(.+)'$/s, "$1");
}

function formatCaseName(benchmark, values) {
  return values.length ? `${benchmark}(${values.join(", ")})` : benchmark;
}

function getUnique(items) {
  return [...new Set(items)];
}

function sumBy(items, getValue) {
  return items.reduce((sum, item) => sum + getValue(item), 0);
}

function getMedian(values) {
  return [...values].sort((a, b) => a - b)[values.length >> 1];
}

// Returns [min, max] of the finite values. Math.min(...values) overflows the stack on long arrays.
function getExtent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values)
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

function findMax(items, getScore) {
  return items.reduce((best, item) => (getScore(item) > getScore(best) ? item : best), items[0]);
}
