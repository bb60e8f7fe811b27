"use strict";
// The page's data, and sums over it. Stack 0 is the empty stack, and a caller's number is below its callees'.

const data = JSON.parse(document.getElementById("data").textContent);
const frames = data.frames.map(([name, module, kind, isOwn]) => ({
  name, module, kind, isOwn, colour: isOwn && kind === "managed" ? "own" : kind,
}));
const COLOURS = ["own", "managed", "jit", "gc", "native", "kernel", "label"];
const sliceCount = Math.floor((data.end - data.start) / data.sliceSeconds) + 1;

const stackCount = data.leaves.length + 1;
const callerOf = new Uint32Array(stackCount);
const frameOf = new Uint32Array(stackCount);
const rootOf = new Uint32Array(stackCount);
// The colour of a stack in the timeline: the JIT's or the GC's if one is at work, else its leaf's.
const colourOf = new Uint8Array(stackCount);
for (let stack = 1; stack < stackCount; stack++) {
  const caller = stack - data.callers[stack - 1];
  const frame = frames[data.leaves[stack - 1]];
  const callerColour = COLOURS[colourOf[caller]];
  const inherits = caller !== 0 &&
    (frame.kind === "label" || (frame.kind !== "managed" && (callerColour === "jit" || callerColour === "gc")));
  callerOf[stack] = caller;
  frameOf[stack] = data.leaves[stack - 1];
  rootOf[stack] = caller === 0 ? stack : rootOf[caller];
  colourOf[stack] = inherits ? colourOf[caller] : COLOURS.indexOf(frame.colour);
}

/** Visits the weights of the process with this root stack, or of all processes for -1. */
function forEachWeight(root, visit) {
  const cells = data.weights;
  for (let at = 0, stack = 0; at < cells.length; at += 3) {
    stack += cells[at];
    if (root < 0 || rootOf[stack] === root) visit(stack, cells[at + 1], cells[at + 2]);
  }
}

/** Each stack's own weight within a range of time slices. */
function selectWeights(root, [firstSlice, endSlice]) {
  const weights = new Float64Array(stackCount);
  forEachWeight(root, (stack, slice, weight) => {
    if (slice >= firstSlice && slice < endSlice) weights[stack] += weight;
  });
  return weights;
}

/**
 * A box of the flame graph. Its children are found when it is first drawn, so the cost of a view
 * follows what is wide enough to see.
 */
class Box {
  constructor(parent, frame, source) {
    Object.assign(this, { parent, frame, source, depth: parent ? parent.depth + 1 : 0, weight: 0, members: [] });
  }

  get children() {
    if (!this.found) {
      const byFrame = new Map();
      this.source.expand(this.members, (frame, weight) => {
        let child = byFrame.get(frame);
        if (!child) byFrame.set(frame, child = new Box(this, frame, this.source));
        child.weight += weight;
        return child.members;
      });
      this.found = [...byFrame.values()].sort((a, b) => b.weight - a.weight || a.frame - b.frame);
      this.members = null;
    }
    return this.found;
  }
}

/** The root box over these weights. With `ownOnly`, frames that are neither own code nor a leaf are skipped. */
function rootBox(weights, inverted, ownOnly) {
  const isShown = frames.map(frame => !ownOnly || frame.isOwn || frame.kind === "label");
  const root = new Box(null, -1, inverted ? callersSource(weights, isShown) : calleesSource(weights, isShown));
  root.members = root.source.start;
  root.weight = weights.reduce((sum, weight) => sum + weight, 0);
  return root;
}

/** A box's members are the stacks that end in it. */
function calleesSource(weights, isShown) {
  const totals = weights.slice();
  const firstCallee = new Uint32Array(stackCount);
  const nextSibling = new Uint32Array(stackCount);
  for (let stack = stackCount - 1; stack > 0; stack--) {
    if (totals[stack] === 0) continue;
    totals[callerOf[stack]] += totals[stack];
    nextSibling[stack] = firstCallee[callerOf[stack]];
    firstCallee[callerOf[stack]] = stack;
  }
  const expand = (pending, childFor) => {
    while (pending.length > 0) {
      for (let stack = firstCallee[pending.pop()]; stack !== 0; stack = nextSibling[stack]) {
        if (isShown[frameOf[stack]]) {
          childFor(frameOf[stack], totals[stack]).push(stack);
          continue;
        }
        if (weights[stack] > 0) childFor(frameOf[stack], weights[stack]);
        pending.push(stack);
      }
    }
  };
  return { start: [0], expand };
}

/** A box's members are pairs: the stack that called it, and the weight that came that way. */
function callersSource(weights, isShown) {
  const shownCaller = new Uint32Array(stackCount);
  const start = [];
  for (let stack = 1; stack < stackCount; stack++) {
    const caller = callerOf[stack];
    shownCaller[stack] = caller === 0 || isShown[frameOf[caller]] ? caller : shownCaller[caller];
    if (weights[stack] > 0) start.push(stack, weights[stack]);
  }
  const expand = (pairs, childFor) => {
    for (let at = 0; at < pairs.length; at += 2) {
      const stack = pairs[at];
      if (stack !== 0) childFor(frameOf[stack], pairs[at + 1]).push(shownCaller[stack], pairs[at + 1]);
    }
  };
  return { start, expand };
}

/** The weight of the stacks that have a matching frame. */
function matchingWeight(weights, matches) {
  const hasMatch = new Uint8Array(stackCount);
  let sum = 0;
  for (let stack = 1; stack < stackCount; stack++) {
    hasMatch[stack] = hasMatch[callerOf[stack]] || matches[frameOf[stack]];
    if (hasMatch[stack]) sum += weights[stack];
  }
  return sum;
}

function formatNumber(value) {
  return value.toLocaleString("en-US", Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

function formatAmount(amount) {
  if (data.unit === "seconds") return amount >= 1 ? `${formatNumber(amount)} s` : `${formatNumber(amount * 1e3)} ms`;
  return data.unit === "bytes" ? `${formatNumber(amount / 1e6)} MB` : formatNumber(amount);
}

function formatWeight(weight) {
  const amount = formatAmount(weight * data.scale);
  return data.hasSamples ? `${weight.toLocaleString("en-US")} samples, ${amount}` : amount;
}

function formatPercent(part, whole) {
  return `${(whole > 0 ? 100 * part / whole : 0).toFixed(1)}%`;
}

function cssColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Clears a canvas and matches it to its size on the screen. */
function prepare(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width, height };
}

