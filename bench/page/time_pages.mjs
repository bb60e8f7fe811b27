// Times the first paint of two pages, and a zoom in each. Usage: node time_pages.mjs ROUNDS SMALL.html LARGE.html

import { statSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { launch, numberIn, Visitor } from "../../tests/page/browser.js";

/** @typedef {{ samples: number, paint: number, zoom: number }} Timing In milliseconds. */

/** Runs in the page, before its own script. A task that is posted in a frame's callback runs after that frame. */
function installTimers() {
  const afterNextFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  // The line under the graph is filled when the graph is drawn.
  globalThis.painted = (async () => {
    let isDrawn = false;
    while (!isDrawn) {
      await new Promise(requestAnimationFrame);
      isDrawn = Boolean(document.getElementById("details")?.textContent);
    }
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now();
  })();
  globalThis.zoomed = new Promise((resolve) => {
    addEventListener("click", (event) => afterNextFrame().then(() => resolve(performance.now() - event.timeStamp)));
  });
}

/**
 * @param {Visitor} user
 * @param {string} file
 * @returns {Promise<Timing>}
 */
async function timePage(user, file) {
  await user.open(pathToFileURL(file).href);
  const paint = await user.page.evaluate(() => globalThis.painted);
  await user.clickGraph(0.1, 3);
  const zoom = await user.page.evaluate(() => globalThis.zoomed);
  if (!user.page.url().includes("zoom=")) throw new Error("the click did not zoom");
  return { samples: numberIn(await user.text("#selection")), paint, zoom };
}

/**
 * @param {Timing[]} timings
 * @param {keyof Timing} figure
 */
function median(timings, figure) {
  const values = timings.map((timing) => timing[figure]).sort((a, b) => a - b);
  return values[Math.floor(values.length / 2)];
}

const [rounds, ...files] = process.argv.slice(2);
const browser = await launch();
const user = new Visitor(await browser.newPage());
await user.page.evaluateOnNewDocument(installTimers);
// The browser is still starting during its first page.
await timePage(user, files[0]);
/** @type {Timing[][]} */
const timings = files.map(() => []);
for (let round = 0; round < Number(rounds); round++) {
  for (const [index, file] of files.entries()) timings[index].push(await timePage(user, file));
}
await browser.close();

console.log("| Samples | Page, MB | First paint, ms | Zoom, ms |\n|---|---|---|---|");
for (const [index, file] of files.entries()) {
  const [samples, paint, zoom] = ["samples", "paint", "zoom"].map((it) => median(timings[index], it).toFixed(0));
  console.log(`| ${samples} | ${(statSync(file).size / 1e6).toFixed(1)} | ${paint} | ${zoom} |`);
}
const ratios = ["paint", "zoom"].map((it) => (median(timings[1], it) / median(timings[0], it)).toFixed(2));
console.log(`| Ratio | | ${ratios.join(" | ")} |`);
