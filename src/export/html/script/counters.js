// The chart of one counter on the timeline's axis, and the picker that finds it among many.

import { AXIS_HEIGHT, drawClockAxis, drawGaps, drawRange, pointedTime, roundStep, timeToX } from "./axis.js";
import { attachTip, clearCanvas, palette } from "./canvas.js";
import { data } from "./data.js";
import { byId, make } from "./dom.js";
import { formatBytes, formatCount, formatNumber } from "./format.js";
import { cached, chosenProcesses } from "./selection.js";
import { choose, state } from "./state.js";
import { clockText, zoneAt } from "./time.js";

/** @import { Counter } from "./data.js" */
/** @typedef {{ key: string, process: string, counter: Counter }} CounterChoice */

const counterSection = byId("counters", HTMLElement);
const counterFilter = byId("counter-filter", HTMLInputElement);
const counterPicker = byId("counter", HTMLSelectElement);
const counterSummary = byId("counter-summary", HTMLSpanElement);
const counterChart = byId("counter-chart", HTMLCanvasElement);
const MAX_OPTIONS = 300;
const CHART_MARGIN = 9;

const counterChoices = cached(
  () => [state.process],
  () =>
    chosenProcesses().flatMap(({ name, counters }) =>
      counters.map((counter) => ({ key: `${name}: ${counter.name}`, process: name, counter })),
    ),
);

function chosenCounter() {
  return counterChoices().find((choice) => choice.key === state.counter);
}

/** The counters whose names hold every word of the filter, in any order. */
function fittingCounters() {
  const words = counterFilter.value.toLowerCase().split(/\s+/);
  return counterChoices().filter((choice) => words.every((word) => choice.key.toLowerCase().includes(word)));
}

function fillCounterPicker() {
  const fitting = fittingCounters();
  const chosen = chosenCounter();
  const listed = new Set([...fitting.slice(0, MAX_OPTIONS), ...(chosen ? [chosen] : [])]);
  /** @type {Map<string, HTMLOptGroupElement>} */
  const groups = new Map();
  for (const { key, process, counter } of listed) {
    const group = groups.get(process) ?? Object.assign(make("optgroup", ""), { label: process });
    groups.set(process, group);
    group.append(new Option(counter.name, key));
  }
  const rest = fitting.length > MAX_OPTIONS ? `; filter to see past the first ${MAX_OPTIONS}` : "";
  const none = new Option(`Choose from ${formatCount(fitting.length, "counter")}${rest}`, "");
  counterPicker.replaceChildren(none, ...groups.values());
  counterPicker.value = chosen?.key ?? "";
}

/**
 * Meters spell units as UCUM does, where `By` is bytes and `{request}` a number of requests.
 * @param {number} value
 * @param {string} unit
 */
function formatValue(value, unit) {
  const [, bytes, rest] = unit.match(/^(By\b|B\b|bytes\b)?(.*)$/s) ?? [];
  return bytes ? `${formatBytes(value)}${rest}` : `${formatNumber(value)} ${unit.replace(/[{}]/g, "")}`.trim();
}

/**
 * @param {Counter} counter
 * @param {number} low
 * @param {number} high
 */
function drawCounter({ points, unit }, low, high) {
  const surface = clearCanvas(counterChart);
  const { pen, width, height } = surface;
  const colour = palette();
  const floor = height - AXIS_HEIGHT;
  const step = roundStep((Math.max(high, 0) - Math.min(low, 0) || 1) / 3);
  const lowest = Math.floor(Math.min(low, 0) / step);
  const highest = Math.max(Math.ceil(high / step), lowest + 1, 0);
  const y = (/** @type {number} */ value) =>
    floor - CHART_MARGIN - ((value / step - lowest) / (highest - lowest)) * (floor - 2 * CHART_MARGIN);
  const levels = Array.from({ length: highest - lowest + 1 }, (_, index) => (lowest + index) * step);

  drawGaps(surface, floor);
  pen.fillStyle = colour("line");
  for (const level of levels) pen.fillRect(0, Math.round(y(level)), width, 1);
  pen.strokeStyle = colour("accent");
  pen.fillStyle = colour("accent");
  pen.lineWidth = 1.5;
  pen.beginPath();
  for (const [index, [time, value]] of points.entries()) {
    const isAfterGap = data.gaps.some(([, end]) => points[index - 1]?.[0] < end && time >= end);
    pen[isAfterGap ? "moveTo" : "lineTo"](timeToX(time, width), y(value));
    if (points.length < width / 8) pen.fillRect(timeToX(time, width) - 2, y(value) - 2, 4, 4);
  }
  pen.stroke();
  drawRange(surface, floor, state.range);

  for (const level of levels) {
    const label = formatValue(level, unit);
    pen.fillStyle = colour("panel");
    pen.fillRect(0, y(level) - 7, pen.measureText(label).width + 8, 14);
    pen.fillStyle = colour("faint");
    pen.fillText(label, 4, y(level));
  }
  drawClockAxis(surface, floor);
}

const refreshCounterPicker = cached(() => [state.process, state.counter, counterFilter.value], fillCounterPicker);

export function showCounters() {
  const counter = chosenCounter()?.counter;
  counterSection.hidden = counterChoices().length === 0;
  counterChart.hidden = !counter;
  counterSummary.textContent = "";
  refreshCounterPicker();
  if (!counter) return;
  const values = counter.points.map(([, value]) => value);
  const low = Math.min(...values);
  const high = Math.max(...values);
  counterSummary.textContent = `${formatValue(low, counter.unit)} to ${formatValue(high, counter.unit)}`;
  drawCounter(counter, low, high);
}

/** @param {PointerEvent} event */
function describeNearestPoint(event) {
  const counter = chosenCounter()?.counter;
  if (!counter) return [];
  const distance = (/** @type {number[]} */ [time]) => Math.abs(time - pointedTime(counterChart, event));
  const [time, value] = counter.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  return [formatValue(value, counter.unit), `${clockText(time).slice(0, 19)} ${zoneAt(time).name}`];
}

export function startCounters() {
  attachTip(counterChart, describeNearestPoint);
  counterPicker.addEventListener("change", () => choose({ counter: counterPicker.value }));
  counterFilter.addEventListener("input", () => {
    const fitting = fittingCounters();
    const keepsChoice = fitting.length === 0 || fitting.some((choice) => choice.key === state.counter);
    choose(keepsChoice ? {} : { counter: fitting[0].key }, "replace");
  });
}
