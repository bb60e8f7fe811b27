// The table of stacks, and sums over it. Stack 0 is the empty stack, and a caller's number is below its callees'.

import { data } from "./data.js";

export const stackCount = data.leaves.length + 1;
export const callerOf = new Uint32Array(stackCount);
/** The frame that stands for a stack's last one: that itself, or its family. */
export const frameOf = new Uint32Array(stackCount);
export const rootOf = new Uint32Array(stackCount);

const shownAs = Uint32Array.from(data.frames, (frame, index) => frame.family ?? index);
for (let stack = 1; stack < stackCount; stack++) {
  const caller = stack - data.callers[stack - 1];
  callerOf[stack] = caller;
  frameOf[stack] = shownAs[data.leaves[stack - 1]];
  rootOf[stack] = caller === 0 ? stack : rootOf[caller];
}

/**
 * Each stack's weight together with that of its callees.
 * @param {Float64Array} weights
 */
export function withCallees(weights) {
  const totals = weights.slice();
  for (let stack = stackCount - 1; stack > 0; stack--) totals[callerOf[stack]] += totals[stack];
  return totals;
}

/**
 * The callees of each stack as a linked list that ends in 0, without those that weigh nothing.
 * @param {Float64Array} totals
 */
export function linkCallees(totals) {
  const firstCallee = new Uint32Array(stackCount);
  const nextSibling = new Uint32Array(stackCount);
  for (let stack = stackCount - 1; stack > 0; stack--) {
    if (totals[stack] === 0) continue;
    nextSibling[stack] = firstCallee[callerOf[stack]];
    firstCallee[callerOf[stack]] = stack;
  }
  return { firstCallee, nextSibling };
}

/**
 * For each stack, the nearest of itself and its callers that ends in a wanted frame, or 0.
 * @param {(frame: number) => boolean} isWanted
 */
export function nearestStacks(isWanted) {
  const nearest = new Uint32Array(stackCount);
  for (let stack = 1; stack < stackCount; stack++) {
    nearest[stack] = isWanted(frameOf[stack]) ? stack : nearest[callerOf[stack]];
  }
  return nearest;
}
