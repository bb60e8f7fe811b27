// Which frames a search finds, and how much they weigh.

import { data } from "./data.js";
import { callerOf, stackCount } from "./stacks.js";

/** @import { Frame } from "./data.js" */

/**
 * Any part of a name with its namespace fits, and so does the whole name of a module.
 * @param {Frame} frame
 * @param {string} text In lower case.
 */
function fitsSearch(frame, text) {
  const module = frame.module.toLowerCase();
  const name = frame.namespace ? `${frame.namespace}.${frame.name}` : frame.name;
  return name.toLowerCase().includes(text) || module === text || module === `${text}.dll`;
}

/**
 * @param {string} search
 * @param {Float64Array} weights
 * @returns {{ isMarked: Uint8Array, weight: number } | null} Null if nothing is searched for.
 */
export function findMatches(search, weights) {
  const text = search.trim().toLowerCase();
  if (text === "") return null;

  const fits = Uint8Array.from(data.frames, (frame) => Number(fitsSearch(frame, text)));
  // A family is marked for any of its members, but only the members that fit are counted.
  const isMarked = fits.slice();
  for (const [index, { family }] of data.frames.entries()) {
    if (family === undefined) continue;
    isMarked[family] |= fits[index];
    fits[index] |= fits[family];
  }

  const hasMatch = new Uint8Array(stackCount);
  let weight = 0;
  for (let stack = 1; stack < stackCount; stack++) {
    hasMatch[stack] = hasMatch[callerOf[stack]] | fits[data.leaves[stack - 1]];
    if (hasMatch[stack]) weight += weights[stack];
  }
  return { isMarked, weight };
}
