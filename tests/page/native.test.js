// The page of `wide_and_deep.c` and `odd_names.c`, as tests/e2e/page.rs records them.

import assert from "node:assert/strict";
import { test } from "node:test";
import { convert, numberIn, report } from "./browser.js";
import { assertRounds, page, user } from "./visit.js";

const TRACE = "native.nettrace";
const ODD = "</script><img src=x onerror=alert(1)>;&amp;";
const PROGRAM = ["-n", "wide_and_deep"];

const both = convert("both.html", TRACE);
const alone = convert("alone.html", TRACE, ...PROGRAM);
const cpu = report(TRACE, "cpu", ...PROGRAM, "--top", "9999");

const samplesOf = (name) => cpu.inclusive.find((row) => row.name === name).inclusive_samples;
const percentOf = (samples, all = cpu.samples) => `${((100 * samples) / all).toFixed(1)}%`;
const shownSamples = async () => numberIn(await user.text("#selection"));
const cursorName = () => user.text("#details strong");

await user.open(alone);
const MAIN_ROW = await user.rowOf(0.5, "main");

async function zoomToCalleeOfMain(name) {
  await user.clickGraph(await user.acrossOf(MAIN_ROW + 1, name), MAIN_ROW + 1);
}

test("names stay text in the graph, the tables and the picker", async () => {
  const all = report(TRACE, "cpu");
  await user.open(both);
  assert.equal(await shownSamples(), all.samples);
  assert.ok((await user.texts("#process option")).some((text) => text.includes("<b>")));
  await user.fill("#search", "ONERROR");
  const odd = all.inclusive.find((row) => row.name === ODD);
  assert.equal(await user.text("#matches"), `${percentOf(odd.inclusive_samples, all.samples)} match`);
  await page.click("#inverted");
  assert.equal(await user.colourAt(await user.acrossOf(1, ODD), 1), "match");
  await page.click("#tab-methods");
  await user.clickButton("#hottest", ODD);
  assert.equal(await user.text("#relatives h2"), ODD);
  assert.deepEqual(await page.$$("img, b"), []);
});

test("a click zooms, and each number has its unit", async () => {
  await user.open(alone);
  assert.match(await user.text("#selection"), /^[\d,]+ samples, [\d.,]+ m?s of CPU time; /);
  await zoomToCalleeOfMain("parse_order");
  for (const across of [0.001, 0.99]) {
    const [name, , numbers] = await user.tipAt(across, MAIN_ROW + 1);
    assert.equal(name, "parse_order");
    const samples = samplesOf("parse_order");
    assert.match(numbers, new RegExp(`^${percentOf(samples)}, ${samples} samples, [\\d.]+ ms of CPU time$`));
  }
});

test("a native program's own code has the colour of own code", async () => {
  await user.open(alone);
  assert.equal(await user.colourAt(0.5, MAIN_ROW), "own");
  assert.equal(await user.colourAt(0.5, MAIN_ROW - 1), "native");
});

test("a reload, a sent address and Back all give the same picture", async () => {
  await user.open(both);
  const atFirst = await user.picture();
  const options = await page.$$eval("#process option", (all) => all.map((option) => [option.text, option.value]));
  await page.select("#process", options.find(([text]) => text.startsWith("wide"))[1]);
  await user.dragTimeline(0.3, 0.7);
  assert.equal(await shownSamples(), report(TRACE, ...PROGRAM, ...(await user.rangeOptions())).samples);
  await user.fill("#search", "parse & more");
  await page.click("#inverted");
  await user.clickGraph(0.01, 1);
  const chosen = await user.picture();
  assert.notDeepEqual(chosen.canvases, atFirst.canvases);

  await page.reload();
  assert.deepEqual(await user.picture(), chosen);
  await user.open(page.url());
  assert.deepEqual(await user.picture(), chosen);
  await page.goto(alone);
  await page.goBack();
  assert.deepEqual(await user.picture(), chosen);
  await page.click("#reset");
  await page.goBack();
  await page.waitForFunction(() => document.getElementById("search").value !== "");
  assert.deepEqual(await user.picture(), chosen);
});

test("an address that makes no sense gives the whole graph", async () => {
  await user.open(`${alone}#view=x&tab=requests&process=77&from=NaN&to=1e99&zoom=9999999.x&method=-4&counter=%`);
  assert.equal(await shownSamples(), cpu.samples);
  assert.equal(await cursorName(), "all");
});

test("keys alone choose a range, and reach, read and zoom frames", async () => {
  await user.open(alone);
  await user.tabTo("timeline");
  await user.press("ArrowRight", "ArrowRight", "ArrowRight", "Shift+ArrowLeft", "Shift+ArrowLeft", "Shift+ArrowLeft");
  const inRange = report(TRACE, ...PROGRAM, ...(await user.rangeOptions())).samples;
  assert.equal(await shownSamples(), inRange);
  assert.ok(inRange > 0 && inRange < cpu.samples);
  await user.press("Escape");

  await user.tabTo("flame");
  await user.press(...Array(MAIN_ROW + 1).fill("ArrowDown"), "ArrowRight");
  const second = await cursorName();
  assert.match(
    await user.text("#details"),
    new RegExp(`${percentOf(samplesOf(second))}, ${samplesOf(second)} samples`),
  );
  await user.press("Enter");
  assert.equal((await user.tipAt(0.001, MAIN_ROW + 1))[0], second);
  await user.press("Backspace");
  assert.equal(await cursorName(), "main");
  await user.press("/", "a", "u", "d");
  assert.equal(await user.text("#matches"), `${percentOf(samplesOf("audit"))} match`);
});

test("on a phone every tab fits, and a finger chooses a range and zooms", async () => {
  await user.open(both, { width: 320, height: 900 });
  for (const tab of ["graph", "methods"]) {
    await page.click(`#tab-${tab}`);
    if (tab === "methods") await user.clickButton("#hottest", ODD);
    const overflow = await page.$eval("html", (root) => root.scrollWidth - root.clientWidth);
    assert.ok(overflow <= 0, `${tab} is ${overflow} pixels too wide`);
  }

  await user.open(alone, { width: 360, height: 900, hasTouch: true });
  await page.touchscreen.touchStart(...(await user.place("#timeline", 0.2, 40)));
  await page.touchscreen.touchMove(...(await user.place("#timeline", 0.5, 40)));
  await page.touchscreen.touchMove(...(await user.place("#timeline", 0.8, 40)));
  // A finger that lifts in motion flings, and the browser takes the next tap for the end of that.
  await new Promise((resolve) => setTimeout(resolve, 300));
  await page.touchscreen.touchEnd();
  await page.waitForFunction(() => location.hash.includes("from"));
  assert.equal(await shownSamples(), report(TRACE, ...PROGRAM, ...(await user.rangeOptions())).samples);
  await page.touchscreen.tap(...(await user.placeInGraph(0.5, MAIN_ROW)));
  await page.waitForFunction(() => location.hash.includes("zoom"));
  assert.match(await user.text("#details"), /^main .* samples, /);
});

test("numbered methods are one frame, and a filler stands for other narrow ones", async () => {
  await user.open(alone, { width: 800 });
  const numbered = cpu.inclusive.filter((row) => /^Regex\d+_Scan$/.test(row.name));
  const samples = numbered.reduce((sum, row) => sum + row.inclusive_samples, 0);
  await user.acrossOf(MAIN_ROW + 2, "Regex#_Scan");
  const [, members, , numbers] = await user.texts("#tip div");
  assert.equal(numberIn(members), numbered.length);
  assert.ok(numbers.startsWith(`${percentOf(samples)}, ${samples} samples`), numbers);

  await user.fill("#search", "apply_rules");
  const across = Array.from({ length: 100 }, (_, step) => step / 100);
  const marked = [];
  for (const each of across) if ((await user.colourAt(each, MAIN_ROW + 1)) === "match") marked.push(each);
  assert.equal(await user.colourAt(marked.at(-2), MAIN_ROW + 2), "filler");
  assert.match((await user.tipAt(marked.at(-2), MAIN_ROW + 2))[0], /^\d+ narrow frames$/);
});

for (const [name, reset] of [
  ["Esc", () => user.press("Escape")],
  ["Reset", () => page.click("#reset")],
]) {
  test(`${name} clears zoom, search and range, and brings the root into view`, async () => {
    await user.open(alone);
    const atFirst = await user.picture();
    await user.dragTimeline(0.2, 0.9);
    await zoomToCalleeOfMain("descend");
    await page.mouse.wheel({ deltaY: 1500 });
    await page.waitForFunction(() => document.getElementById("scroller").scrollTop >= 1500);
    await page.type("#search", "bot");
    await reset();
    assert.deepEqual(await user.picture(), atFirst);
    assert.equal((await user.tipAt(0.5, 0))[0], "all");
  });
}

test("all text has the contrast of WCAG AA, in both themes", async () => {
  const luminance = (hex) => {
    const parts = [1, 3, 5].map((at) => Number.parseInt(hex.slice(at, at + 2), 16) / 255);
    const [red, green, blue] = parts.map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const fills = "own managed jit gc native kernel label match above filler grew grew-much shrank shrank-much";
  const pairs = [
    ...fills.split(" ").map((fill) => ["frame-text", fill]),
    ...["text", "faint", "accent"].flatMap((ink) => ["page", "panel", "warning"].map((paper) => [ink, paper])),
  ];
  const backgrounds = [];
  for (const scheme of ["light", "dark"]) {
    await user.open(alone, { scheme });
    assert.equal(await user.colourAt(0.5, MAIN_ROW), "own");
    const colour = (name) => page.$eval("body", (body, it) => getComputedStyle(body).getPropertyValue(`--${it}`), name);
    backgrounds.push(luminance(await colour("page")) > 0.5);
    for (const pair of pairs) {
      const [darker, lighter] = (await Promise.all(pair.map(colour))).map(luminance).sort((a, b) => a - b);
      assert.ok((lighter + 0.05) / (darker + 0.05) >= 4.5, `${pair} in the ${scheme} theme`);
    }
  }
  assert.deepEqual(backgrounds, [true, false]);
});

test("the hottest methods, their callers and their callees are those of the report", async () => {
  await user.open(alone);
  await page.click("#tab-methods");
  const cell = (samples) => `${percentOf(samples)} ${samples.toLocaleString("en-US")} samples`;
  const rows = await user.table("#hottest");
  for (const { name, module, exclusive_samples, inclusive_samples } of cpu.exclusive.slice(0, 3)) {
    const row = rows.find(([method]) => method === `${name} ${module}`);
    assert.deepEqual(row.slice(1), [cell(exclusive_samples), cell(inclusive_samples)]);
  }

  await user.clickButton("#hottest", "Total");
  const recursive = (await user.table("#hottest")).find(([method]) => method.startsWith("descend "));
  assert.equal(recursive[2], cell(samplesOf("descend")));
  for (const [method, option, table] of [
    ["parse", "--callers", "table:first-of-type"],
    ["main", "--callees", "table:last-of-type"],
  ]) {
    await user.clickButton("#hottest", method);
    const relatives = report(TRACE, "cpu", ...PROGRAM, option, method).tree.filter((row) => row.depth === 1);
    const shown = await user.table(`#relatives ${table}`);
    assert.ok(relatives.length >= 2);
    for (const { name, module, inclusive_samples } of relatives) {
      assert.equal(shown.find(([it]) => it === `${name} ${module}`)[1], cell(inclusive_samples));
    }
  }
});

test("clock times are those of the report, whatever the browser's zone", async () => {
  await page.emulateTimezone("America/Lima");
  await user.open(alone);
  await user.fill("#from", "0,5");
  const { since } = report(TRACE, ...(await user.rangeOptions())).timeline;
  assert.ok(since.endsWith("+05:30"));
  assert.match(await user.text("#selection"), new RegExp(`; ${since.slice(0, 19).replace("T", " ")}.* IST`));
});

test("with a baseline, colours and changes are those of the report", async () => {
  const against = ["changed.nettrace", ...PROGRAM, "--baseline", TRACE];
  await user.open(convert("changed.html", ...against));
  assert.equal(await user.colourAt(await user.acrossOf(MAIN_ROW + 1, "parse_order"), MAIN_ROW + 1), "grew-much");
  await assert.rejects(user.acrossOf(MAIN_ROW + 1, "audit"));
  await page.click("#before");
  assert.equal(await user.colourAt(await user.acrossOf(MAIN_ROW + 1, "audit"), MAIN_ROW + 1), "shrank-much");

  await page.click("#tab-methods");
  const rows = await user.table("#hottest");
  const changes = report(...against, "cpu").tables.flatMap((table) => [...table.grew, ...table.shrank]);
  for (const [method, sign] of [
    ["parse", "+"],
    ["audit", "−"],
  ]) {
    const shown = rows.find(([name]) => name.startsWith(`${method} `))[3];
    assert.match(shown, new RegExp(`^\\${sign}[\\d.]+% of one CPU$`));
    assertRounds(numberIn(shown), Math.abs(changes.find((change) => change.name === method).change));
  }
});
