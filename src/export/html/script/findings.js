// The report's findings, each a link to the graph that shows it.

import { data } from "./data.js";
import { byId, make, makeAction } from "./dom.js";
import { choose } from "./state.js";
import { slicesBetween } from "./time.js";

/** @import { Finding } from "./data.js" */

/**
 * The view that explains a kind of finding, if the trace has it. The CPU's explains the others.
 * @type {Record<string, string | undefined>}
 */
const VIEW_OF_KIND = {
  gc: "alloc",
  "memory-growth": "alloc",
  exceptions: "exceptions",
  contention: "blocked",
  blocked: "blocked",
  starvation: "blocked",
  queue: "blocked",
  deadlock: "blocked",
};

/** @type {Record<string, string | undefined>} */
const CPU_SEARCH_OF_KIND = { gc: "[garbage collection]", jit: "libclrjit.so" };

/**
 * The wanted view if the page has it, else the CPU's, else the first.
 * @param {string | undefined} wanted
 */
export function viewOrDefault(wanted) {
  return [wanted, "cpu"].find((id) => data.views.some((view) => view.id === id)) ?? data.firstView;
}

/** @param {Finding} finding */
function followFinding({ kind, process, method, span }) {
  const view = viewOrDefault(VIEW_OF_KIND[kind]);
  choose({
    view,
    process,
    tab: kind === "slow-requests" && data.routes.length > 0 ? "requests" : "graph",
    search: (view === "cpu" ? CPU_SEARCH_OF_KIND[kind] : undefined) ?? method ?? "",
    range: span && slicesBetween(...span),
    zoom: [],
  });
}

export function showFindings() {
  const items = data.findings.map((finding) => {
    const action = makeAction(finding.text, () => followFinding(finding));
    action.title = finding.next;
    return make("li", "", action);
  });
  byId("findings", HTMLUListElement).replaceChildren(...items);
  byId("warnings", HTMLUListElement).replaceChildren(...data.warnings.map((warning) => make("li", "", warning)));
}
