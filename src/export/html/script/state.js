// What the user has chosen. It lives in the page's address, so a reload, Back and a sent link all show the same.

import { data } from "./data.js";
import { plainSeconds, sliceStart, slicesBetween } from "./time.js";

/** @import { SliceRange } from "./time.js" */

/**
 * @typedef {object} State
 * @property {string} view
 * @property {string} tab
 * @property {number} process An index into the processes, or -1 for all.
 * @property {SliceRange | null} range
 * @property {string} search
 * @property {number[]} zoom The frames from the root down to the box that fills the width.
 * @property {boolean} inverted
 * @property {boolean} own
 * @property {boolean} before The graph has the widths of the baseline.
 * @property {boolean} total The table of methods is sorted by total, not by self.
 * @property {number} method The frame whose callers and callees are shown, or -1.
 * @property {string} counter
 */

const SWITCHES = /** @type {const} */ (["inverted", "own", "before", "total"]);
const TABS = ["graph", "methods", ...(data.routes.length > 0 ? ["requests"] : [])];

/**
 * An address may have been edited, or be that of another page. What does not fit gets its default.
 * @param {string} hash
 * @returns {State}
 */
function parseState(hash) {
  const given = new URLSearchParams(hash.slice(1));
  const number = (/** @type {string} */ key, /** @type {number} */ otherwise) => {
    const value = Number.parseFloat(given.get(key) ?? "");
    return Number.isFinite(value) ? value : otherwise;
  };
  const index = (/** @type {string} */ key, /** @type {unknown[]} */ list) =>
    number(key, -1) in list ? number(key, -1) : -1;
  return {
    view: data.views.find((view) => view.id === given.get("view"))?.id ?? data.firstView,
    tab: TABS.find((tab) => tab === given.get("tab")) ?? "graph",
    process: index("process", data.processes),
    range: slicesBetween(number("from", data.start), number("to", data.end)),
    search: given.get("search") ?? "",
    zoom: given.get("zoom")?.split(".").map(Number) ?? [],
    inverted: given.has("inverted"),
    own: given.has("own"),
    before: given.has("before"),
    total: given.has("total"),
    method: index("method", data.frames),
    counter: given.get("counter") ?? "",
  };
}

/** @param {State} chosen */
function spellState(chosen) {
  const defaults = parseState("");
  const spelled = new URLSearchParams();
  for (const key of /** @type {const} */ (["view", "tab", "process", "search", "method", "counter"])) {
    if (chosen[key] !== defaults[key]) spelled.set(key, String(chosen[key]));
  }
  if (chosen.range) {
    spelled.set("from", plainSeconds(sliceStart(chosen.range[0])));
    spelled.set("to", plainSeconds(sliceStart(chosen.range[1])));
  }
  for (const key of SWITCHES.filter((name) => chosen[name])) spelled.set(key, "1");
  if (chosen.zoom.length > 0) spelled.set("zoom", chosen.zoom.join("."));
  return `#${spelled}`;
}

/** @type {Readonly<State>} */
export let state = parseState(location.hash);

let showState = () => {};

/**
 * @param {Partial<State>} changes
 * @param {"push" | "replace"} step Whether Back undoes this change on its own.
 */
export function choose(changes, step = "push") {
  const previous = spellState(state);
  state = { ...state, ...changes };
  const address = spellState(state);
  try {
    if (address !== previous) history[step === "push" ? "pushState" : "replaceState"](null, "", address);
  } catch {
    // The preview of an attachment may have no history, and the page works without.
  }
  showState();
}

/**
 * Calls `show` now, and whenever the state changes.
 * @param {() => void} show
 */
export function watchState(show) {
  showState = show;
  addEventListener("hashchange", () => {
    state = parseState(location.hash);
    show();
  });
  show();
}
