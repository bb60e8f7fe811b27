// The time axis that the timeline and the counter's chart share.

import { palette } from "./canvas.js";
import { data } from "./data.js";
import { clockText, localSeconds, sliceStart, zoneAt } from "./time.js";

/** @import { Surface } from "./canvas.js" */
/** @import { SliceRange } from "./time.js" */

export const AXIS_HEIGHT = 15;
const TICK_DISTANCE = 110;
const DAY_SECONDS = 86400;
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const axisSeconds = Math.max(data.end - data.start, 1e-3);

/**
 * @param {number} seconds
 * @param {number} width
 */
export function timeToX(seconds, width) {
  return ((seconds - data.start) / axisSeconds) * width;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {MouseEvent} event
 */
export function pointedTime(canvas, event) {
  const area = canvas.getBoundingClientRect();
  return data.start + ((event.clientX - area.left) / area.width) * axisSeconds;
}

/**
 * The smallest of 1, 2 and 5 times a power of ten that is not below `least`.
 * @param {number} least
 */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * Labels each time that is a whole number of steps after `origin`.
 * @param {Surface} surface
 * @param {number} top
 * @param {{ origin: number, step: number, label: (seconds: number) => string }} ticks
 */
function drawTicks({ pen, width }, top, { origin, step, label }) {
  pen.fillStyle = palette()("faint");
  const first = origin + Math.ceil((data.start - origin) / step) * step;
  for (let tick = 0; tick * step <= axisSeconds; tick++) {
    const seconds = first + tick * step;
    const x = timeToX(seconds, width);
    pen.fillRect(x, top, 1, AXIS_HEIGHT - 2);
    const text = label(seconds);
    if (x + 4 + pen.measureText(text).width <= width) pen.fillText(text, x + 4, top + AXIS_HEIGHT / 2);
  }
}

/** @param {number} width */
function leastStep(width) {
  return axisSeconds / Math.max(width / TICK_DISTANCE, 1);
}

/**
 * @param {Surface} surface
 * @param {number} top
 */
export function drawSecondsAxis(surface, top) {
  const label = (/** @type {number} */ seconds) => `${Number(seconds.toPrecision(9))} s`;
  drawTicks(surface, top, { origin: 0, step: roundStep(leastStep(surface.width)), label });
}

/**
 * @param {Surface} surface
 * @param {number} top
 */
export function drawClockAxis(surface, top) {
  const least = leastStep(surface.width);
  const days = DAY_SECONDS * Math.ceil(least / DAY_SECONDS);
  const step = least < 1 ? roundStep(least) : (CLOCK_STEPS.find((each) => each >= least) ?? days);
  const label = (/** @type {number} */ seconds) => {
    const text = clockText(seconds);
    if (axisSeconds > DAY_SECONDS) return text.slice(5, 16);
    return step < 1 ? text.slice(11) : `${text.slice(11, step < 60 ? 19 : 16)} ${zoneAt(seconds).name}`;
  };
  drawTicks(surface, top, { origin: data.start - (localSeconds(data.start) % DAY_SECONDS), step, label });
}

/**
 * Hatches the time in which nothing was recorded.
 * @param {Surface} surface
 * @param {number} floor
 */
export function drawGaps({ pen, width }, floor) {
  pen.fillStyle = palette()("line");
  for (const [start, end] of data.gaps) {
    for (let x = Math.round(timeToX(start, width)); x < timeToX(end, width); x += 4) pen.fillRect(x, 0, 1, floor);
  }
}

/**
 * Fades what is outside the range.
 * @param {Surface} surface
 * @param {number} floor
 * @param {SliceRange | null} range
 */
export function drawRange({ pen, width }, floor, range) {
  if (!range) return;
  const colour = palette();
  const [left, right] = range.map((slice) => Math.round(timeToX(sliceStart(slice), width)));
  pen.fillStyle = colour("panel");
  pen.globalAlpha = 0.65;
  pen.fillRect(0, 0, left, floor);
  pen.fillRect(right, 0, width - right, floor);
  pen.globalAlpha = 1;
  pen.strokeStyle = colour("accent");
  pen.lineWidth = 1;
  pen.strokeRect(left + 0.5, 0.5, right - left - 1, floor - 1);
}
