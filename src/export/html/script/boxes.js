// The tree of a flame graph's boxes, from callers to callees or the other way round.

import { data } from "./data.js";
import { callerOf, frameOf, linkCallees, nearestStacks, stackCount, withCallees } from "./stacks.js";

/**
 * Adds weights to the child for a frame, and returns the list of that child's members.
 * @typedef {(frame: number, weight: number, other: number) => number[]} AddToChild
 */
/** @typedef {(members: number[], add: AddToChild) => void} Expand */

/** Its children are found when it is first drawn, so the cost of a graph follows what is wide enough to see. */
export class Box {
  /** @type {Box[] | null} */
  #children = null;
  #expand;
  /** @type {number[]} */
  members = [];
  depth = 0;
  /** Decides the width. */
  weight = 0;
  /** The weight in the trace that this one is compared with. */
  other = 0;

  /**
   * @param {Box | null} parent
   * @param {number} frame -1 at the root.
   * @param {Expand} expand
   */
  constructor(parent, frame, expand) {
    this.parent = parent;
    this.frame = frame;
    if (parent) this.depth = parent.depth + 1;
    this.#expand = expand;
  }

  /** The widest comes first. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<number, Box>} */
    const byFrame = new Map();
    this.#expand(this.members, (frame, weight, other) => {
      const child = byFrame.get(frame) ?? new Box(this, frame, this.#expand);
      byFrame.set(frame, child);
      child.weight += weight;
      child.other += other;
      return child.members;
    });
    this.members = [];
    const visible = [...byFrame.values()].filter((child) => child.weight > 0);
    this.#children = visible.sort((a, b) => b.weight - a.weight || a.frame - b.frame);
    return this.#children;
  }

  /** The frames from the root down to this box. */
  path() {
    const frames = [];
    for (let box = /** @type {Box} */ (this); box.parent; box = box.parent) frames.push(box.frame);
    return frames.reverse();
  }

  /**
   * The box at the end of a path, or the last on the way that there is.
   * @param {number[]} path
   */
  follow(path) {
    let box = /** @type {Box} */ (this);
    for (const frame of path) {
      const child = box.children.find((each) => each.frame === frame);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/**
 * With `own`, frames that are neither own code nor a leaf are skipped.
 * @param {Float64Array} weights
 * @param {Float64Array} others
 * @param {{ inverted: boolean, own: boolean }} shape
 */
export function rootBox(weights, others, { inverted, own }) {
  const isShown = data.frames.map((frame) => !own || frame.isOwn || frame.colour === "label");
  const { members, expand } = (inverted ? towardsCallers : towardsCallees)(weights, others, isShown);
  const root = new Box(null, -1, expand);
  root.members = members;
  for (let stack = 0; stack < stackCount; stack++) {
    root.weight += weights[stack];
    root.other += others[stack];
  }
  return root;
}

/**
 * A box's members are the stacks that end in it.
 * @param {Float64Array} weights
 * @param {Float64Array} others
 * @param {boolean[]} isShown
 */
function towardsCallees(weights, others, isShown) {
  const totals = withCallees(weights);
  const otherTotals = withCallees(others);
  const { firstCallee, nextSibling } = linkCallees(totals.map((total, stack) => total + otherTotals[stack]));
  /** @type {Expand} */
  const expand = (pending, add) => {
    for (let caller = pending.pop(); caller !== undefined; caller = pending.pop()) {
      for (let stack = firstCallee[caller]; stack !== 0; stack = nextSibling[stack]) {
        if (isShown[frameOf[stack]]) {
          add(frameOf[stack], totals[stack], otherTotals[stack]).push(stack);
        } else {
          add(frameOf[stack], weights[stack], others[stack]);
          pending.push(stack);
        }
      }
    }
  };
  return { members: [0], expand };
}

/**
 * A box's members are pairs: the stack that called it, and the whole stack whose weight came that way.
 * @param {Float64Array} weights
 * @param {Float64Array} others
 * @param {boolean[]} isShown
 */
function towardsCallers(weights, others, isShown) {
  const nearestShown = nearestStacks((frame) => isShown[frame]);
  const members = [];
  for (let stack = 1; stack < stackCount; stack++) {
    if (weights[stack] > 0 || others[stack] > 0) members.push(stack, stack);
  }
  /** @type {Expand} */
  const expand = (pairs, add) => {
    for (let at = 0; at < pairs.length; at += 2) {
      const stack = pairs[at];
      const whole = pairs[at + 1];
      if (stack !== 0) add(frameOf[stack], weights[whole], others[whole]).push(nearestShown[callerOf[stack]], whole);
    }
  };
  return { members, expand };
}
