// Converts between time slices, seconds from the start of the trace, and the clock.

import { data } from "./data.js";

/** @typedef {[number, number]} SliceRange The first slice, and the one after the last. */

/** The last event lies exactly at the end, which may be where a slice starts. */
export const sliceCount = Math.floor((data.end - data.start) / data.sliceSeconds + 1e-9) + 1;

/** @type {SliceRange} */
export const ALL_SLICES = [0, sliceCount];

/** @param {number} slice */
export function sliceStart(slice) {
  return Math.min(data.start + slice * data.sliceSeconds, data.end);
}

/** @param {number} seconds */
export function sliceAt(seconds) {
  return Math.max(0, Math.min(Math.floor((seconds - data.start) / data.sliceSeconds + 1e-3), sliceCount - 1));
}

/**
 * The slices that touch a span, or null if that is all of them.
 * @param {number} from
 * @param {number} to
 * @returns {SliceRange | null}
 */
export function slicesBetween(from, to) {
  const first = sliceAt(from);
  const last = to >= data.end ? sliceCount - 1 : Math.max(sliceAt(to - data.sliceSeconds / 500), first);
  return first === 0 && last === sliceCount - 1 ? null : [first, last + 1];
}

/**
 * As `--from` and `--to` take it.
 * @param {number} seconds
 */
export function plainSeconds(seconds) {
  return String(Number(seconds.toFixed(6)));
}

/**
 * The length of a range, without the time in which nothing was recorded.
 * @param {SliceRange} range
 */
export function recordedSeconds(range) {
  const [from, to] = range.map(sliceStart);
  let seconds = to - from;
  for (const [start, end] of data.gaps) seconds -= Math.max(Math.min(end, to) - Math.max(start, from), 0);
  return seconds;
}

/**
 * The zone is that of the machine that made the page, so that everyone reads the same times.
 * @param {number} seconds
 */
export function zoneAt(seconds) {
  return data.zones.findLast((zone) => zone.since <= seconds) ?? data.zones[0];
}

/**
 * Seconds since 1970 on the local clock.
 * @param {number} seconds
 */
export function localSeconds(seconds) {
  return data.startedMs / 1000 + seconds + zoneAt(seconds).offsetSeconds;
}

/**
 * `2026-12-26 03:10:05.250`, for callers to cut.
 * @param {number} seconds
 */
export function clockText(seconds) {
  const date = new Date(Math.round(localSeconds(seconds) * 1000));
  return Number.isNaN(date.getTime()) ? "" : date.toISOString().slice(0, 23).replace("T", " ");
}

/**
 * `2026-12-26 03:10:05 to 03:20:00 CET`.
 * @param {number} from
 * @param {number} to
 */
export function formatClockSpan(from, to) {
  const [first, last] = [from, to].map((seconds) => clockText(seconds).slice(0, to - from < 10 ? 22 : 19));
  const firstZone = zoneAt(from) === zoneAt(to) ? "" : ` ${zoneAt(from).name}`;
  const isSameDay = first.slice(0, 10) === last.slice(0, 10);
  return `${first}${firstZone} to ${isSameDay ? last.slice(11) : last} ${zoneAt(to).name}`;
}
