// The weights that the state selects. Each result is kept until what it depends on changes.

import { rootBox } from "./boxes.js";
import { cellsOf, data } from "./data.js";
import { findMatches } from "./search.js";
import { rootOf, stackCount } from "./stacks.js";
import { state } from "./state.js";
import { recordedSeconds } from "./time.js";

/** @import { View } from "./data.js" */
/** @import { SliceRange } from "./time.js" */

/**
 * @template T
 * @param {() => unknown[]} inputs
 * @param {() => T} compute
 * @returns {() => T}
 */
export function cached(inputs, compute) {
  /** @type {{ inputs: unknown[], value: T } | null} */
  let last = null;
  return () => {
    const now = inputs();
    if (!last || last.inputs.some((input, index) => input !== now[index])) last = { inputs: now, value: compute() };
    return last.value;
  };
}

export function chosenView() {
  return data.views.find((view) => view.id === state.view) ?? data.views[0];
}

export function chosenProcesses() {
  return state.process < 0 ? data.processes : [data.processes[state.process]];
}

export function chosenSeconds() {
  return state.range ? recordedSeconds(state.range) : chosenView().seconds;
}

/** @param {number} stack */
function isOfChosenProcess(stack) {
  return state.process < 0 || rootOf[stack] === data.processes[state.process].root;
}

/**
 * @param {number[]} totals
 * @param {number} factor
 */
function weightsOfWhole(totals, factor) {
  const weights = new Float64Array(stackCount);
  for (let at = 0, stack = 0; at < totals.length; at += 2) {
    stack += totals[at];
    if (isOfChosenProcess(stack)) weights[stack] = totals[at + 1] * factor;
  }
  return weights;
}

/**
 * @param {View} view
 * @param {SliceRange} range
 */
function weightsOfRange(view, [first, end]) {
  const cells = cellsOf(view);
  const weights = new Float64Array(stackCount);
  for (let at = 0, stack = 0; at < cells.length; at += 3) {
    stack += cells[at];
    if (cells[at + 1] >= first && cells[at + 1] < end && isOfChosenProcess(stack)) weights[stack] += cells[at + 2];
  }
  return weights;
}

/** Each stack's own weight, and what it would be in as long a time of the baseline. */
export const chosenWeights = cached(
  () => [state.view, state.process, String(state.range)],
  () => {
    const view = chosenView();
    const now = state.range ? weightsOfRange(view, state.range) : weightsOfWhole(view.totals, 1);
    const before = weightsOfWhole(view.baseline?.totals ?? [], (view.baseline?.perSecond ?? 0) * chosenSeconds());
    return { now, before, total: now.reduce((sum, weight) => sum + weight, 0) };
  },
);

export function hasBaselineWidths() {
  return state.before && chosenView().baseline !== null;
}

export const chosenRoot = cached(
  () => [chosenWeights(), state.inverted, state.own, state.before],
  () => {
    const { now, before } = chosenWeights();
    return hasBaselineWidths() ? rootBox(before, now, state) : rootBox(now, before, state);
  },
);

export const chosenMatches = cached(
  () => [chosenWeights(), state.search],
  () => findMatches(state.search, chosenWeights().now),
);
