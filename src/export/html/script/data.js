// What ucollect wrote into the page. Times are seconds from the start of the trace.

/** @typedef {"own" | "managed" | "jit" | "gc" | "native" | "kernel" | "label"} Colour */

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} module
 * @property {Colour} colour
 * @property {boolean} isOwn
 * @property {string} [namespace]
 * @property {number} [family] The frame that is shown for this one, and for all that differ from it only in a number.
 * @property {number} [members] For such a frame, how many it stands for.
 */

/**
 * One thing that a stack's width can stand for.
 * @typedef {object} View
 * @property {string} id
 * @property {string} title
 * @property {"CPU" | "thread" | "bytes" | "exceptions"} unit The first two are seconds.
 * @property {number} scale How many of the unit a weight of 1 is.
 * @property {number} seconds For how long it was recorded.
 * @property {number[]} totals Pairs of a stack, less the stack before, and its own weight.
 * @property {number[]} bars Quadruples of a process, a time slice, an index into `COLOURS` and a weight.
 * @property {{ totals: number[], perSecond: number } | null} baseline A weight times `perSecond` is a rate of ours.
 */

/**
 * @typedef {object} Counter
 * @property {string} name
 * @property {string} unit
 * @property {[number, number][]} points Times and values.
 */

/**
 * @typedef {object} Process
 * @property {string} name
 * @property {number} root Its stack of one frame.
 * @property {[number, number][]} pauses Where to mark GC pauses. Close ones are joined.
 * @property {[number, number][]} pausedBySlice Time slices, and for exactly how long the GC paused it in each.
 * @property {Counter[]} counters
 */

/**
 * A finding of `ucollect report`.
 * @typedef {object} Finding
 * @property {string} kind
 * @property {string} text
 * @property {string} next
 * @property {number} process An index into the processes, or -1.
 * @property {string | null} method
 * @property {[number, number] | null} span
 */

/**
 * A route of `ucollect report FILE requests --json`.
 * @typedef {object} Route
 * @property {string} process
 * @property {string} route
 * @property {string} verb
 * @property {number} count
 * @property {number} failed
 * @property {number} p50_ms
 * @property {number} p99_ms
 * @property {number} max_ms
 * @property {Record<string, number> | null} split_ms
 * @property {{ method: string, kind: string, ms: number }[]} where
 */

/**
 * The local time from some moment on.
 * @typedef {object} Zone
 * @property {number} since
 * @property {number} offsetSeconds
 * @property {string} name
 */

/**
 * @typedef {object} Data
 * @property {string} file
 * @property {string | null} baselineFile
 * @property {string} firstView
 * @property {string[]} warnings
 * @property {number} startedMs Unix time at 0 s.
 * @property {Zone[]} zones
 * @property {number} start
 * @property {number} end
 * @property {number} sliceSeconds
 * @property {[number, number][]} gaps
 * @property {Frame[]} frames
 * @property {number[]} callers For each stack from 1 up, how far back its caller is.
 * @property {number[]} leaves For each stack from 1 up, its last frame.
 * @property {View[]} views
 * @property {Process[]} processes
 * @property {Finding[]} findings
 * @property {Route[]} routes
 */

/** @param {string} id */
function embedded(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "");
}

/** @type {Data} */
export const data = embedded("data");

/** @type {Colour[]} */
export const COLOURS = ["own", "managed", "jit", "gc", "native", "kernel", "label"];

/** @type {Map<View, number[]>} */
const parsedCells = new Map();

/**
 * Triples of a stack less the stack before, a time slice and a weight. They are most of a large page, so they follow
 * the script, and are not there until the document has been parsed.
 * @param {View} view
 */
export function cellsOf(view) {
  /** @type {number[]} */
  const cells = parsedCells.get(view) ?? embedded(`cells-${view.id}`);
  parsedCells.set(view, cells);
  return cells;
}
