// Gives each test of a file the same tab, and fails a test in which the page had a problem.

import assert from "node:assert/strict";
import { after, afterEach } from "node:test";
import { launch, Visitor } from "./browser.js";

const browser = await launch();
export const user = new Visitor(await browser.newPage());
export const { page } = user;

afterEach(() => assert.deepEqual(user.problems.splice(0), []));
after(() => browser.close());

/**
 * The page shows three significant digits.
 * @param {number} shown
 * @param {number} exact
 */
export function assertRounds(shown, exact) {
  assert.ok(Math.abs(shown - exact) <= Math.abs(exact) * 0.005 + 1e-3, `${shown} is not ${exact}`);
}
