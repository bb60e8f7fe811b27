// The table of the hottest methods, and the callers and callees of one of them.

import { data } from "./data.js";
import { byId, make, makeAction, makeTable, refill } from "./dom.js";
import { formatAmount, formatChange, formatPercent } from "./format.js";
import { relatives, selfWeights, totalWeights } from "./method_weights.js";
import { cached, chosenMatches, chosenSeconds, chosenView, chosenWeights } from "./selection.js";
import { choose, state } from "./state.js";

const hottestPanel = byId("hottest", HTMLDivElement);
const relativesPanel = byId("relatives", HTMLDivElement);
const MAX_METHODS = 100;
const MAX_RELATIVES = 15;

/** @param {number} frame */
function isListedMethod(frame) {
  const { colour, isOwn } = data.frames[frame];
  return colour !== "label" && (isOwn || !state.own);
}

const methodSums = cached(
  () => [chosenWeights(), state.own],
  () => {
    const { now, before } = chosenWeights();
    const sum = (/** @type {Float64Array} */ weights) => ({
      self: selfWeights(weights, isListedMethod),
      total: totalWeights(weights),
    });
    return { now: sum(now), before: sum(before) };
  },
);

/**
 * The frames with the highest ranks above 0.
 * @param {(frame: number) => number} rank
 * @param {number} limit
 */
function topFrames(rank, limit) {
  const frames = [...data.frames.keys()].filter((frame) => isListedMethod(frame) && rank(frame) > 0);
  return frames.sort((a, b) => rank(b) - rank(a) || a - b).slice(0, limit);
}

/** @param {number} frame */
function nameCell(frame) {
  const { name, module, colour } = data.frames[frame];
  const action = makeAction(name, () => {
    choose({ method: frame });
    relativesPanel.scrollIntoView({ block: "nearest" });
  });
  action.setAttribute("aria-current", String(frame === state.method));
  return make("span", "", make("i", `swatch ${colour}`), action, " ", make("small", "", module));
}

/** @param {number} weight */
function weightCell(weight) {
  const amount = make("small", "", formatAmount(chosenView(), weight));
  return make("span", "", formatPercent(weight, chosenWeights().total), " ", amount);
}

/**
 * @param {string} text
 * @param {boolean} total
 */
function sortingHead(text, total) {
  const action = makeAction(text, () => choose({ total }));
  action.setAttribute("aria-current", String(total === state.total));
  return action;
}

/** With a baseline, the methods that changed most come first. */
function hottestTable() {
  const view = chosenView();
  const { now, before } = methodSums();
  const column = state.total ? "total" : "self";
  const change = (/** @type {number} */ frame) => now[column][frame] - before[column][frame];
  const isMarked = chosenMatches()?.isMarked;
  const frames = topFrames((frame) => (isMarked?.[frame] === 0 ? 0 : Math.abs(change(frame))), MAX_METHODS);
  if (frames.length === 0) return make("p", "", "No method fits what is chosen.");

  const heads = ["Method", sortingHead("Self", false), sortingHead("Total", true)];
  const rows = frames.map((frame) => [nameCell(frame), weightCell(now.self[frame]), weightCell(now.total[frame])]);
  if (!view.baseline) return makeTable(heads, rows);
  const changes = frames.map((frame) => formatChange(view, change(frame) / (chosenSeconds() || 1)));
  return makeTable(
    [...heads, `Change in ${column}`],
    rows.map((row, index) => [...row, changes[index]]),
  );
}

/**
 * @param {string} title
 * @param {Float64Array} weights By frame.
 */
function relativesTable(title, weights) {
  const rows = topFrames((frame) => weights[frame], MAX_RELATIVES).map((frame) => [
    nameCell(frame),
    weightCell(weights[frame]),
  ]);
  return makeTable([title, "Total"], rows.length > 0 ? rows : [["none", ""]]);
}

function describeMethod() {
  if (state.method < 0) return [make("p", "", "Choose a method to see its callers and callees.")];
  const { name } = data.frames[state.method];
  const { callers, callees } = relatives(chosenWeights().now, state.method, isListedMethod);
  return [
    make("h2", "", name),
    makeAction("Show in the graph", () => choose({ tab: "graph", search: name, zoom: [] })),
    relativesTable("Called by", callers),
    relativesTable("Calls", callees),
  ];
}

export const showMethods = cached(
  () => [state],
  () => {
    refill(hottestPanel, hottestTable());
    refill(relativesPanel, ...describeMethod());
  },
);
