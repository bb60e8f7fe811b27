// Requests by route, as `ucollect report FILE requests` has them.

import { data } from "./data.js";
import { byId, make, makeAction, makeTable } from "./dom.js";
import { viewOrDefault } from "./findings.js";
import { formatDuration, formatNumber } from "./format.js";
import { choose } from "./state.js";

/** @import { Route } from "./data.js" */

const MAX_PLACES = 3;

/** @param {number} milliseconds */
function formatMs(milliseconds) {
  return formatDuration(milliseconds / 1000);
}

/**
 * The route, how its mean request spends its time, and in which methods.
 * @param {Route} route
 * @param {boolean} namesProcess
 */
function routeCell({ verb, route, process, split_ms, where }, namesProcess) {
  const parts = Object.entries(split_ms ?? {}).filter(([, ms]) => ms > 0);
  const split = parts.map(([kind, ms]) => `${kind} ${formatMs(ms)}`).join(", ");
  const places = where.slice(0, MAX_PLACES).map(({ method, kind, ms }) => {
    const view = viewOrDefault(kind === "blocked" ? "blocked" : "cpu");
    const action = makeAction(method, () => choose({ tab: "graph", view, search: method, zoom: [] }));
    return make("div", "", action, " ", make("small", "", `${kind} ${formatMs(ms)}`));
  });
  return make(
    "div",
    "",
    make("strong", "", `${verb} ${route}`),
    namesProcess ? ` in ${process}` : "",
    make("div", "", make("small", "", split && `The mean request: ${split}`)),
    ...places,
  );
}

export function showRoutes() {
  const namesProcess = data.routes.some((route) => route.process !== data.routes[0].process);
  const rows = data.routes.map((route) => [
    routeCell(route, namesProcess),
    ...[route.count, route.failed].map(formatNumber),
    ...[route.p50_ms, route.p99_ms, route.max_ms].map(formatMs),
  ]);
  const table = makeTable(["Route", "Requests", "Failed", "Median", "99%", "Longest"], rows);
  byId("routes", HTMLDivElement).replaceChildren(table);
}
