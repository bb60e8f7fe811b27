// The flame graph's scrolling, and its answers to pointer, touch and keys.

import { attachTip, hideTip } from "./canvas.js";
import { byId, make } from "./dom.js";
import { layOut, neighbour, ROW_HEIGHT } from "./layout.js";
import { chosenRoot } from "./selection.js";
import { choose, state } from "./state.js";
import { describeTile, drawTiles } from "./tiles.js";

/** @import { Box } from "./boxes.js" */
/** @import { Tile } from "./layout.js" */

const flame = byId("flame", HTMLCanvasElement);
const scroller = byId("scroller", HTMLDivElement);
const extent = byId("extent", HTMLDivElement);
const details = byId("details", HTMLParagraphElement);
/** The callers that stay in view above a box that is scrolled to. */
const ROWS_OF_CONTEXT = 2;

/**
 * The cursor is the tile that the keys move, and that the line under the graph describes.
 * @type {{ rows: Tile[][], zoomed: Box, cursor: Tile } | null}
 */
let graph = null;

function paintFlame() {
  if (!graph) return;
  const outlined = flame.matches(":focus-visible") ? graph.cursor : null;
  drawTiles(flame, { ...graph, outlined, scrollTop: scroller.scrollTop });
}

/** @param {number} depth */
function scrollToRow(depth) {
  const top = depth * ROW_HEIGHT;
  const highest = top + ROW_HEIGHT - scroller.clientHeight;
  scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, top - ROWS_OF_CONTEXT * ROW_HEIGHT), highest);
}

/** @param {Tile} tile */
function moveCursor(tile) {
  if (!graph) return;
  graph.cursor = tile;
  const [name, ...facts] = describeTile(tile);
  details.replaceChildren(make("strong", "", name), ` ${facts.join("; ")}`);
  paintFlame();
}

export function showFlame() {
  const zoomed = chosenRoot().follow(state.zoom);
  const previous = graph;
  const rows = layOut(zoomed, flame.clientWidth);
  extent.style.height = `${rows.length * ROW_HEIGHT}px`;
  flame.style.height = `${Math.min(scroller.clientHeight, rows.length * ROW_HEIGHT)}px`;

  const hasMoved = previous?.zoomed !== zoomed;
  if (hasMoved) {
    hideTip();
    // What a box calls is below it, so a box near the lower edge moves up.
    const top = (zoomed.depth - ROWS_OF_CONTEXT) * ROW_HEIGHT;
    const isInUpperPart = top >= scroller.scrollTop && top < scroller.scrollTop + scroller.clientHeight * 0.6;
    if (!isInUpperPart) scroller.scrollTop = top;
  }
  const kept = hasMoved ? undefined : rows[previous.cursor.depth]?.find((tile) => tile.box === previous.cursor.box);
  graph = { rows, zoomed, cursor: kept ?? rows[zoomed.depth][0] };
  moveCursor(graph.cursor);
}

export function scrollToRoot() {
  scroller.scrollTop = 0;
  if (graph) moveCursor(graph.rows[0][0]);
}

/** @param {MouseEvent} event */
function pointedTile(event) {
  const corner = flame.getBoundingClientRect();
  const x = event.clientX - corner.left;
  const row = graph?.rows[Math.floor((event.clientY - corner.top + scroller.scrollTop) / ROW_HEIGHT)];
  return row?.find((tile) => x >= tile.x && x < tile.x + tile.width);
}

/**
 * A filler zooms to its parent, which widens what it stands for.
 * @param {Tile} tile
 */
function zoomTo(tile) {
  if (tile.box === graph?.zoomed) moveCursor(tile);
  else choose({ zoom: tile.box.path() });
}

/** @param {KeyboardEvent} event */
function answerFlameKey(event) {
  if (!graph || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Enter" || event.key === " ") {
    zoomTo(graph.cursor);
  } else if (event.key === "Backspace") {
    choose({ zoom: graph.zoomed.parent?.path() ?? [] });
  } else if (event.key.startsWith("Arrow") || event.key === "Home") {
    const tile = neighbour(graph.rows, graph.cursor, event.key) ?? graph.cursor;
    scrollToRow(tile.depth);
    moveCursor(tile);
  } else {
    return;
  }
  event.preventDefault();
}

export function startFlame() {
  attachTip(flame, (event) => {
    const tile = pointedTile(event);
    return tile ? describeTile(tile) : [];
  });
  flame.addEventListener("click", (event) => {
    const tile = pointedTile(event);
    if (tile) zoomTo(tile);
  });
  flame.addEventListener("keydown", answerFlameKey);
  flame.addEventListener("focus", paintFlame);
  flame.addEventListener("blur", paintFlame);
  scroller.addEventListener("scroll", paintFlame);
}
