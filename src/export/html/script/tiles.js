// What a tile of the flame graph says, and how it is drawn.

import { clearCanvas, palette } from "./canvas.js";
import { data } from "./data.js";
import { formatChange, formatCount, formatPercent, formatRate, formatWeight } from "./format.js";
import { ROW_HEIGHT } from "./layout.js";
import { chosenMatches, chosenRoot, chosenSeconds, chosenView, hasBaselineWidths } from "./selection.js";

/** @import { Box } from "./boxes.js" */
/** @import { Tile } from "./layout.js" */

const MIN_LABEL_WIDTH = 28;
/** A box is coloured when it changed by these shares of the larger of its two weights. */
const SOME_CHANGE = 0.1;
const MUCH_CHANGE = 0.4;

/** @param {Tile} tile */
function tileName(tile) {
  if (tile.hidden > 0) return formatCount(tile.hidden, "narrow frame");
  return tile.box.frame < 0 ? "all" : data.frames[tile.box.frame].name;
}

/** @param {Box} box */
function nowAndBefore(box) {
  return hasBaselineWidths() ? [box.other, box.weight] : [box.weight, box.other];
}

/**
 * The name first, and then one fact a line.
 * @param {Tile} tile
 */
export function describeTile(tile) {
  const view = chosenView();
  const lines = [tileName(tile)];
  const frame = tile.hidden === 0 ? data.frames[tile.box.frame] : undefined;
  if (frame?.members) lines.push(`${formatCount(frame.members, "name")} that differ only in a number`);
  const home = [frame?.namespace, frame?.module].filter(Boolean).join(" in ");
  if (home) lines.push(home);

  const share = formatPercent(tile.weight, chosenRoot().weight);
  lines.push(hasBaselineWidths() ? `${share} of the baseline` : `${share}, ${formatWeight(view, tile.weight)}`);
  if (view.baseline && tile.hidden === 0) {
    const [now, before] = nowAndBefore(tile.box).map((weight) => weight / (chosenSeconds() || 1));
    lines.push(`${formatChange(view, now - before)}, from ${formatRate(view, before)} in the baseline`);
  }
  return lines;
}

/** @param {Box} box */
function changeColour(box) {
  const [now, before] = nowAndBefore(box);
  const change = Math.abs(now - before) / Math.max(now, before);
  if (!(change >= SOME_CHANGE)) return "label";
  return `${now > before ? "grew" : "shrank"}${change >= MUCH_CHANGE ? "-much" : ""}`;
}

/**
 * Every fill is opaque, so that the style sheet alone decides the contrast of the labels.
 * @param {Tile} tile
 * @param {Box} zoomed
 */
function tileColour(tile, zoomed) {
  if (tile.hidden > 0) return "filler";
  if (chosenMatches()?.isMarked[tile.box.frame]) return "match";
  if (tile.depth < zoomed.depth) return "above";
  return chosenView().baseline ? changeColour(tile.box) : (data.frames[tile.box.frame]?.colour ?? "label");
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {string} name
 * @param {number} width
 */
function fitted(pen, name, width) {
  // No letter is under 3 pixels wide, and measuring a very long name would be slow.
  const text = name.slice(0, width / 3);
  const needed = pen.measureText(text).width;
  if (needed <= width && text === name) return name;
  return `${text.slice(0, Math.max(Math.floor((text.length * width) / Math.max(needed, width)) - 2, 0))}…`;
}

/**
 * Draws the rows that are in view.
 * @param {HTMLCanvasElement} canvas
 * @param {{ rows: Tile[][], zoomed: Box, outlined: Tile | null, scrollTop: number }} graph
 */
export function drawTiles(canvas, { rows, zoomed, outlined, scrollTop }) {
  const { pen, height } = clearCanvas(canvas);
  const colour = palette();
  const inView = rows.slice(Math.floor(scrollTop / ROW_HEIGHT), Math.ceil((scrollTop + height) / ROW_HEIGHT));
  for (const tile of inView.flat()) {
    const y = tile.depth * ROW_HEIGHT - scrollTop;
    pen.fillStyle = colour(tileColour(tile, zoomed));
    pen.fillRect(tile.x, y, tile.width > 3 ? tile.width - 1 : tile.width, ROW_HEIGHT - 1);
    if (tile.width < MIN_LABEL_WIDTH) continue;
    pen.fillStyle = colour("frame-text");
    pen.fillText(fitted(pen, tileName(tile), tile.width - 8), tile.x + 4, y + ROW_HEIGHT / 2, tile.width - 6);
  }
  if (outlined) {
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    pen.strokeRect(outlined.x + 1, outlined.depth * ROW_HEIGHT - scrollTop + 1, outlined.width - 3, ROW_HEIGHT - 3);
  }
}
