// Places the boxes of the flame graph in rows, with the root at the top.

/** @import { Box } from "./boxes.js" */

/**
 * A box on the screen, or a filler for those of one parent that are too narrow to see.
 * @typedef {object} Tile
 * @property {Box} box For a filler, the parent.
 * @property {number} depth
 * @property {number} x
 * @property {number} width
 * @property {number} weight
 * @property {number} hidden How many boxes a filler stands for, else 0.
 */

export const ROW_HEIGHT = matchMedia("(pointer: coarse)").matches ? 26 : 18;
const MIN_BOX_WIDTH = 1.5;

/**
 * @param {Tile} parent
 * @param {number} pixelsPerWeight
 * @param {Tile[]} row
 */
function placeChildren(parent, pixelsPerWeight, row) {
  const depth = parent.depth + 1;
  const filler = { box: parent.box, depth, x: parent.x, width: 0, weight: 0, hidden: 0 };
  for (const box of parent.box.children) {
    const width = box.weight * pixelsPerWeight;
    if (width >= MIN_BOX_WIDTH) {
      row.push({ box, depth, x: filler.x, width, weight: box.weight, hidden: 0 });
      filler.x += width;
    } else {
      filler.width += width;
      filler.weight += box.weight;
      filler.hidden += 1;
    }
  }
  if (filler.hidden > 0) row.push(filler);
}

/**
 * The tiles at each depth, from left to right, when `zoomed` fills the width.
 * @param {Box} zoomed
 * @param {number} width
 */
export function layOut(zoomed, width) {
  /** @type {Tile[][]} */
  const rows = [];
  for (let box = /** @type {Box | null} */ (zoomed); box; box = box.parent) {
    rows[box.depth] = [{ box, depth: box.depth, x: 0, width, weight: box.weight, hidden: 0 }];
  }
  while (true) {
    /** @type {Tile[]} */
    const row = [];
    for (const parent of rows[rows.length - 1]) {
      if (parent.hidden === 0) placeChildren(parent, width / (zoomed.weight || 1), row);
    }
    if (row.length === 0) return rows;
    rows.push(row);
  }
}

/**
 * The tile that an arrow key leads to, if there is one.
 * @param {Tile[][]} rows
 * @param {Tile} tile
 * @param {string} key
 */
export function neighbour(rows, tile, key) {
  const row = rows[tile.depth];
  const parentOf = (/** @type {Tile} */ each) => (each.hidden > 0 ? each.box : each.box.parent);
  switch (key) {
    case "ArrowLeft":
      return row[row.indexOf(tile) - 1];
    case "ArrowRight":
      return row[row.indexOf(tile) + 1];
    case "ArrowUp":
      return rows[tile.depth - 1]?.find((above) => above.box === parentOf(tile));
    case "ArrowDown":
      return rows[tile.depth + 1]?.find((below) => parentOf(below) === tile.box);
    case "Home":
      return rows[0][0];
    default:
      return undefined;
  }
}
