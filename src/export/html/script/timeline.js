// The timeline with its GC pauses, in which a range of time is chosen by dragging or with the keys.

import { AXIS_HEIGHT, drawClockAxis, drawGaps, drawRange, drawSecondsAxis, pointedTime, timeToX } from "./axis.js";
import { attachTip, clearCanvas, palette } from "./canvas.js";
import { COLOURS, data } from "./data.js";
import { byId } from "./dom.js";
import { formatDuration, formatRate } from "./format.js";
import { cached, chosenProcesses, chosenView } from "./selection.js";
import { choose, state } from "./state.js";
import { ALL_SLICES, clockText, plainSeconds, sliceAt, sliceCount, sliceStart, zoneAt } from "./time.js";

/** @import { SliceRange } from "./time.js" */

const timeline = byId("timeline", HTMLCanvasElement);
const PAUSE_BAND = 8;
const CAPTION_BAND = 18;
/** A pointer that moved fewer pixels has clicked. */
const MIN_DRAG = 4;
/** A key moves an edge by this many slices, and with Ctrl by one. */
const KEY_STEP = Math.ceil(sliceCount / 20);

/** For each time slice, its weight in each colour. */
const chosenBars = cached(
  () => [state.view, state.process],
  () => {
    const { bars } = chosenView();
    const slices = Array.from({ length: sliceCount }, () => new Float64Array(COLOURS.length));
    for (let at = 0; at < bars.length; at += 4) {
      if (state.process >= 0 && bars[at] !== state.process) continue;
      slices[Math.min(bars[at + 1], sliceCount - 1)][bars[at + 2]] += bars[at + 3];
    }
    return slices;
  },
);

/** @param {Float64Array} bar */
function barWeight(bar) {
  return bar.reduce((sum, weight) => sum + weight, 0);
}

/**
 * For how long the GC paused the chosen processes within a range, in all.
 * @param {SliceRange} range
 */
export function pausedSeconds([first, end]) {
  const slices = chosenProcesses().flatMap((process) => process.pausedBySlice);
  return slices.reduce((sum, [slice, seconds]) => (slice >= first && slice < end ? sum + seconds : sum), 0);
}

/** @param {SliceRange | null} range */
export function showTimeline(range) {
  const surface = clearCanvas(timeline);
  const { pen, width, height } = surface;
  const colour = palette();
  const floor = height - 2 * AXIS_HEIGHT;
  const x = (/** @type {number} */ slice) => Math.round(timeToX(sliceStart(slice), width));
  const peak = Math.max(...chosenBars().map(barWeight));
  const pixelsPerWeight = (floor - PAUSE_BAND - CAPTION_BAND) / (peak || 1);

  drawGaps(surface, floor);
  for (const [slice, bar] of chosenBars().entries()) {
    let top = floor;
    for (const [index, weight] of bar.entries()) {
      top -= weight * pixelsPerWeight;
      pen.fillStyle = colour(COLOURS[index]);
      pen.fillRect(x(slice), top, x(slice + 1) - x(slice), weight * pixelsPerWeight);
    }
  }
  const pauses = chosenProcesses().flatMap((process) => process.pauses);
  pen.fillStyle = colour("pause");
  for (const [start, end] of pauses) {
    pen.fillRect(timeToX(start, width), 0, Math.max(timeToX(end, width) - timeToX(start, width), 0.6), PAUSE_BAND);
  }
  drawRange(surface, floor, range);

  const caption = `peak ${formatRate(chosenView(), peak / data.sliceSeconds)}`;
  pen.fillStyle = colour("faint");
  pen.fillText(pauses.length > 0 ? `${caption}; GC pauses above` : caption, 6, PAUSE_BAND + CAPTION_BAND / 2);
  drawClockAxis(surface, floor);
  drawSecondsAxis(surface, floor + AXIS_HEIGHT);
}

/** @param {PointerEvent} event */
function describeSlice(event) {
  const slice = sliceAt(pointedTime(timeline, event));
  const seconds = sliceStart(slice);
  const lines = [
    `${plainSeconds(seconds)} s, ${clockText(seconds).slice(0, 22)} ${zoneAt(seconds).name}`,
    formatRate(chosenView(), barWeight(chosenBars()[slice]) / data.sliceSeconds),
  ];
  const paused = pausedSeconds([slice, slice + 1]);
  return paused > 0 ? [...lines, `GC paused ${formatDuration(paused)}`] : lines;
}

/**
 * A click selects all again.
 * @param {PointerEvent} down
 * @param {PointerEvent} up
 * @returns {SliceRange | null}
 */
function draggedRange(down, up) {
  const ends = [down, up].map((event) => sliceAt(pointedTime(timeline, event)));
  return Math.abs(up.clientX - down.clientX) < MIN_DRAG ? null : partOrNull(Math.min(...ends), Math.max(...ends) + 1);
}

/**
 * @param {number} first
 * @param {number} end
 * @returns {SliceRange | null}
 */
function partOrNull(first, end) {
  return first === 0 && end === sliceCount ? null : [first, end];
}

/**
 * The arrow keys move the range's start, and with Shift its end.
 * @param {KeyboardEvent} event
 */
function answerTimelineKey(event) {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction || event.altKey || event.metaKey) return;
  event.preventDefault();
  const step = direction * (event.ctrlKey ? 1 : KEY_STEP);
  const [first, end] = state.range ?? ALL_SLICES;
  const range = event.shiftKey
    ? partOrNull(first, Math.min(Math.max(end + step, first + 1), sliceCount))
    : partOrNull(Math.min(Math.max(first + step, 0), end - 1), end);
  choose({ range }, state.range ? "replace" : "push");
}

export function startTimeline() {
  /** @type {PointerEvent | null} */
  let down = null;
  attachTip(timeline, describeSlice);
  timeline.addEventListener("keydown", answerTimelineKey);
  timeline.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    down = event;
    timeline.setPointerCapture(event.pointerId);
  });
  timeline.addEventListener("pointermove", (event) => {
    if (down) showTimeline(draggedRange(down, event));
  });
  timeline.addEventListener("pointerup", (event) => {
    if (down) choose({ range: draggedRange(down, event) });
    down = null;
  });
  // A finger that goes on to scroll the page has chosen nothing.
  timeline.addEventListener("pointercancel", () => {
    down = null;
    showTimeline(state.range);
  });
}
