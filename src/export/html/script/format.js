// Spells numbers, each with its unit.

/** @import { View } from "./data.js" */

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const THREE_DIGITS = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/**
 * Three significant digits, and every digit before the point.
 * @param {number} value
 */
export function formatNumber(value) {
  return (Math.abs(value) >= 100 ? WHOLE : THREE_DIGITS).format(value);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  return seconds >= 1 ? `${formatNumber(seconds)} s` : `${formatNumber(seconds * 1e3)} ms`;
}

/**
 * A megabyte is a million bytes, as in the report.
 * @param {number} bytes
 */
export function formatBytes(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(Math.abs(bytes), 1)) / 3), units.length - 1);
  return `${formatNumber(bytes / 1000 ** power)} ${units[power]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function formatPercent(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * @param {View} view
 * @param {number} weight
 */
export function formatWeight(view, weight) {
  const amount = weight * view.scale;
  if (view.unit === "bytes") return `${formatBytes(amount)} allocated`;
  if (view.unit === "exceptions") return formatCount(amount, "exception");
  const time = `${formatDuration(amount)} of ${view.unit} time`;
  return view.id === "cpu" ? `${formatCount(weight, "sample")}, ${time}` : time;
}

/**
 * The short form, for a table.
 * @param {View} view
 * @param {number} weight
 */
export function formatAmount(view, weight) {
  if (view.id === "cpu") return formatCount(weight, "sample");
  if (view.unit === "exceptions") return formatCount(weight, "exception");
  return view.unit === "bytes" ? formatBytes(weight) : formatDuration(weight * view.scale);
}

/**
 * @param {View} view
 * @param {number} weightPerSecond
 */
export function formatRate(view, weightPerSecond) {
  const rate = weightPerSecond * view.scale;
  if (view.unit === "CPU") return `${formatNumber(100 * rate)}% of one CPU`;
  if (view.unit === "thread") return formatCount(rate, "thread");
  return `${view.unit === "bytes" ? formatBytes(rate) : formatCount(rate, "exception")} a second`;
}

/**
 * @param {View} view
 * @param {number} weightPerSecond
 */
export function formatChange(view, weightPerSecond) {
  return `${weightPerSecond < 0 ? "−" : "+"}${formatRate(view, Math.abs(weightPerSecond))}`;
}
