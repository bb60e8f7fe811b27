// Sums the weights of stacks by method, as `ucollect report FILE cpu` does.

import { data } from "./data.js";
import { callerOf, frameOf, linkCallees, nearestStacks, stackCount, withCallees } from "./stacks.js";

/**
 * For each frame, the weight of the stacks in which it is the last listed one.
 * @param {Float64Array} weights
 * @param {(frame: number) => boolean} isListed
 */
export function selfWeights(weights, isListed) {
  const nearest = nearestStacks(isListed);
  const sums = new Float64Array(data.frames.length);
  for (let stack = 1; stack < stackCount; stack++) {
    if (nearest[stack] !== 0) sums[frameOf[nearest[stack]]] += weights[stack];
  }
  return sums;
}

/**
 * For each frame, the weight of the stacks that pass through it. A recursive call counts once.
 * @param {Float64Array} weights
 */
export function totalWeights(weights) {
  const totals = withCallees(weights);
  const { firstCallee, nextSibling } = linkCallees(totals);
  const sums = new Float64Array(data.frames.length);
  const timesOnPath = new Uint32Array(data.frames.length);
  let stack = firstCallee[0];
  while (stack !== 0) {
    if (timesOnPath[frameOf[stack]] === 0) sums[frameOf[stack]] += totals[stack];
    timesOnPath[frameOf[stack]] += 1;
    let next = firstCallee[stack];
    for (; next === 0 && stack !== 0; stack = callerOf[stack]) {
      timesOnPath[frameOf[stack]] -= 1;
      next = nextSibling[stack];
    }
    stack = next;
  }
  return sums;
}

/**
 * By frame, the weight that came to a method's innermost call from there, and that went from its outermost call there.
 * @param {Float64Array} weights
 * @param {number} method
 * @param {(frame: number) => boolean} isListed
 */
export function relatives(weights, method, isListed) {
  const innermost = nearestStacks((frame) => frame === method);
  const nearestListed = nearestStacks(isListed);
  const firstCalled = new Uint32Array(stackCount);
  const callers = new Float64Array(data.frames.length);
  const callees = new Float64Array(data.frames.length);
  for (let stack = 1; stack < stackCount; stack++) {
    if (innermost[stack] === 0) continue;
    const isCalled = innermost[callerOf[stack]] !== 0 && isListed(frameOf[stack]);
    firstCalled[stack] = firstCalled[callerOf[stack]] || (isCalled ? stack : 0);
    const caller = nearestListed[callerOf[innermost[stack]]];
    if (caller !== 0) callers[frameOf[caller]] += weights[stack];
    if (firstCalled[stack] !== 0) callees[frameOf[firstCalled[stack]]] += weights[stack];
  }
  return { callers, callees };
}
