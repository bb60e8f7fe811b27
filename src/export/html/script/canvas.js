// What the graph and the charts share: a cleared canvas, the theme's colours, and the tooltip.

import { byId, make } from "./dom.js";

/** @typedef {{ pen: CanvasRenderingContext2D, width: number, height: number }} Surface */

const tip = byId("tip", HTMLDivElement);

/** Returns a function that gives the present value of a colour of the style sheet. */
export function palette() {
  const style = getComputedStyle(document.documentElement);
  /** @type {Record<string, string>} */
  const known = {};
  return (/** @type {string} */ name) => {
    known[name] ??= style.getPropertyValue(`--${name}`);
    return known[name];
  };
}

/**
 * Clears a canvas, and matches it to its size on the screen.
 * @param {HTMLCanvasElement} canvas
 * @returns {Surface}
 */
export function clearCanvas(canvas) {
  const width = canvas.clientWidth;
  const height = canvas.clientHeight;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  if (!pen) throw new Error("this browser cannot draw");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width, height };
}

export function hideTip() {
  tip.hidden = true;
}

/**
 * Shows what `describe` says of the place under the pointer.
 * @param {HTMLCanvasElement} canvas
 * @param {(event: PointerEvent) => string[]} describe
 */
export function attachTip(canvas, describe) {
  canvas.addEventListener("pointerleave", hideTip);
  canvas.addEventListener("pointermove", (event) => {
    const lines = describe(event);
    tip.replaceChildren(...lines.map((line) => make("div", "", line)));
    tip.hidden = lines.length === 0;
    // Its size is measured where it has the most room.
    tip.style.left = "0";
    const right = document.documentElement.clientWidth - tip.offsetWidth - 8;
    const below = event.clientY + 16;
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, right), 0)}px`;
    tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
  });
}
