// The page of `Bookstore.cs`, as tests/e2e/page.rs records it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { convert, numberIn, report } from "./browser.js";
import { user } from "./visit.js";

const TRACE = "service.nettrace";
const address = convert("service.html", TRACE);

test("the finding of a slow route leads to the routes, and a route's method to its graph", async () => {
  const { routes } = report(TRACE, "requests");
  const finding = report(TRACE).findings.find(({ route }) => route === "/stock");
  await user.open(address);
  await user.clickButton("#findings", finding.text);

  assert.equal(routes.length, 4);
  assert.deepEqual(
    await user.texts("#routes strong"),
    routes.map(({ verb, route }) => `${verb} ${route}`),
  );
  assert.deepEqual(
    (await user.texts("#routes tbody td:nth-child(2)")).map(numberIn),
    routes.map(({ count }) => count),
  );

  await user.clickButton("#routes", "Catalog.ClosestTitle");
  assert.equal(await user.value("#search"), "Catalog.ClosestTitle");
});
