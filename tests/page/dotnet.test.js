// The page of `Warehouse.cs`, as tests/e2e/page.rs records it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { convert, numberIn, report } from "./browser.js";
import { assertRounds, page, user } from "./visit.js";

const TRACE = "dotnet.nettrace";
const address = convert("dotnet.html", TRACE);

async function shownPauseMs() {
  const [, number, unit] = (await user.text("#selection")).match(/GC paused ([\d,.]+) (m?s)/);
  return numberIn(number) * (unit === "s" ? 1000 : 1);
}

test("a range that cuts a GC pause has the part inside it, as the report has", async () => {
  await user.open(address);
  const [whole] = report(TRACE, "gc").processes;
  assertRounds(await shownPauseMs(), whole.total_pause_ms);

  const [longest] = whole.longest;
  const middle = (longest.start_seconds + longest.pause_ms / 2000).toFixed(3);
  for (const field of ["#from", "#to"]) {
    await page.click("#reset");
    await user.fill(field, middle);
    assertRounds(await shownPauseMs(), report(TRACE, "gc", ...(await user.rangeOptions())).processes[0].total_pause_ms);
  }
  // One slice of time is shorter than the pause, and lies inside it.
  await user.fill("#from", middle);
  const [, from, , to] = await user.rangeOptions();
  assert.ok(1000 * (to - from) < longest.pause_ms);
  assert.ok((await shownPauseMs()) <= 1000 * (to - from) + 0.05);
});

test("a search for a namespace finds its methods", async () => {
  const { samples, inclusive } = report(TRACE, "cpu", "--top", "999");
  const samplesOf = (name) => inclusive.find((row) => row.name === name).inclusive_samples;
  await user.open(address);
  for (const [search, found] of [
    ["Acme.Billing", samplesOf("Invoices.Add")],
    ["acme.stock.counter.recount", samplesOf("Counter.Recount")],
    ["Acme.", samplesOf("Invoices.Add") + samplesOf("Counter.Recount")],
  ]) {
    await user.fill("#search", search);
    assert.equal(await user.text("#matches"), `${((100 * found) / samples).toFixed(1)}% match`, search);
  }
});

test("the report's findings are on top, and each leads to its graph", async () => {
  const { findings } = report(TRACE);
  const textOf = (kind) => findings.find((finding) => finding.kind === kind).text;
  await user.open(address);
  assert.deepEqual(
    await user.texts("#findings button"),
    findings.map((finding) => finding.text),
  );

  await user.clickButton("#findings", textOf("exceptions"));
  assert.deepEqual([await user.value("#view"), await user.value("#search")], ["exceptions", "Counter.Recount"]);
  assert.ok(
    (await user.text("#selection")).startsWith(
      `${report(TRACE, "exceptions").count.toLocaleString("en-US")} exceptions`,
    ),
  );
  assert.equal(await user.text("#matches"), "100.0% match");

  await user.clickButton("#findings", textOf("gc"));
  assert.match(await user.text("#selection"), /^[\d.]+ MB allocated/);
  assertRounds(numberIn(await user.text("#selection")), report(TRACE, "alloc").bytes / 1e6);
  const chosen = await user.picture();
  await page.reload();
  assert.deepEqual(await user.picture(), chosen);
});

test("a counter is found among many, and has its unit", async () => {
  const { counters } = report(TRACE, "counters");
  await user.open(address);
  assert.equal(numberIn(await user.text("#counter option")), counters.length);
  await page.type("#counter-filter", "SET working");
  const workingSet = counters.find((counter) => counter.name === "dotnet.process.memory.working_set");
  const [low, high] = (await user.text("#counter-summary")).split(" to ");
  assertRounds(numberIn(low), workingSet.min / 1e6);
  assertRounds(numberIn(high), workingSet.max / 1e6);
  await page.mouse.move(...(await user.place("#counter-chart", 0.99, 30)));
  const [value, time] = await user.texts("#tip div");
  assert.match(`${value} at ${time}`, /^[\d.]+ MB at .* IST$/);
  assertRounds(numberIn(value), workingSet.last / 1e6);
});
