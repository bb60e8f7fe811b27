// The controls and the status line. They are always set from the state, so they cannot disagree with the graph.

import { data } from "./data.js";
import { byId, make } from "./dom.js";
import { scrollToRoot } from "./flame.js";
import { formatDuration, formatPercent, formatWeight } from "./format.js";
import { cached, chosenMatches, chosenView, chosenWeights } from "./selection.js";
import { choose, state } from "./state.js";
import { ALL_SLICES, formatClockSpan, plainSeconds, sliceStart, slicesBetween } from "./time.js";
import { pausedSeconds } from "./timeline.js";

const viewPicker = byId("view", HTMLSelectElement);
const processPicker = byId("process", HTMLSelectElement);
const searchField = byId("search", HTMLInputElement);
const rangeFields = [byId("from", HTMLInputElement), byId("to", HTMLInputElement)];
const CHECKBOXES = /** @type {const} */ (["inverted", "own", "before"]);
const PANELS = ["graph", "methods", "requests"];
const CODE_LEGEND = { own: "own code", managed: "framework", jit: "JIT", gc: "GC", native: "native", kernel: "kernel" };
const CHANGE_LEGEND = {
  "grew-much": "grew much",
  grew: "grew",
  label: "about the same",
  shrank: "shrank",
  "shrank-much": "shrank much",
};

/** The busiest come first. */
function fillProcessPicker() {
  const { bars } = chosenView();
  const weights = new Float64Array(data.processes.length);
  for (let at = 0; at < bars.length; at += 4) weights[bars[at]] += bars[at + 3];
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  processPicker.replaceChildren(new Option(`All processes (${data.processes.length})`, "-1"));
  for (const index of [...weights.keys()].sort((a, b) => weights[b] - weights[a])) {
    const text = `${data.processes[index].name}, ${formatPercent(weights[index], total)}`;
    processPicker.add(new Option(text, String(index)));
  }
}

function fillLegend() {
  const entries = Object.entries(chosenView().baseline ? CHANGE_LEGEND : CODE_LEGEND);
  const items = entries.map(([colour, meaning]) => make("span", "", make("i", `swatch ${colour}`), meaning));
  byId("legend", HTMLSpanElement).replaceChildren(...items);
}

const refreshForView = cached(
  () => [state.view],
  () => {
    const against = chosenView().baseline ? ` against ${data.baselineFile}` : "";
    document.title = `${chosenView().title}: ${data.file}${against}`;
    byId("title", HTMLHeadingElement).textContent = document.title;
    fillProcessPicker();
    fillLegend();
  },
);

function showStatus() {
  const range = state.range ?? ALL_SLICES;
  const { total } = chosenWeights();
  const paused = pausedSeconds(range);
  const parts = [formatWeight(chosenView(), total), formatClockSpan(sliceStart(range[0]), sliceStart(range[1]))];
  if (paused > 0) parts.push(`GC paused ${formatDuration(paused)}`);
  byId("selection", HTMLSpanElement).textContent = parts.join("; ");

  const matches = chosenMatches();
  byId("matches", HTMLSpanElement).textContent = matches ? `${formatPercent(matches.weight, total)} match` : "";
}

export function showControls() {
  refreshForView();
  viewPicker.value = state.view;
  processPicker.value = String(state.process);
  // Setting an equal text would still move the caret.
  if (searchField.value !== state.search) searchField.value = state.search;
  for (const name of CHECKBOXES) byId(name, HTMLInputElement).checked = state[name];
  byId("before-label", HTMLLabelElement).hidden = !chosenView().baseline;
  for (const [index, slice] of (state.range ?? ALL_SLICES).entries()) {
    const seconds = sliceStart(slice);
    rangeFields[index].value = plainSeconds(seconds === data.end ? Math.ceil(seconds * 100) / 100 : seconds);
  }
  for (const panel of PANELS) {
    byId(`tab-${panel}`, HTMLInputElement).checked = panel === state.tab;
    byId(panel, HTMLElement).hidden = panel !== state.tab;
  }
  showStatus();
}

function reset() {
  choose({ zoom: [], search: "", range: null, method: -1 });
  scrollToRoot();
}

/** A field that is empty, or holds no number, stands for its end of the trace. */
function chooseTypedRange() {
  const [from, to] = rangeFields.map((field, index) => {
    const seconds = Number.parseFloat(field.value.replace(",", "."));
    return Number.isFinite(seconds) ? seconds : sliceStart(ALL_SLICES[index]);
  });
  choose({ range: slicesBetween(Math.min(from, to), Math.max(from, to)) });
}

/** @param {KeyboardEvent} event */
function answerPageKey(event) {
  const isTyping = event.target instanceof HTMLInputElement && ["text", "search"].includes(event.target.type);
  if (event.key === "Escape") {
    reset();
  } else if (event.key === "/" && !isTyping) {
    event.preventDefault();
    searchField.select();
    searchField.focus();
  }
}

export function startControls() {
  viewPicker.replaceChildren(...data.views.map((view) => new Option(view.title, view.id)));
  viewPicker.hidden = data.views.length < 2;
  byId("tab-requests-label", HTMLLabelElement).hidden = data.routes.length === 0;

  viewPicker.addEventListener("change", () => choose({ view: viewPicker.value, zoom: [] }));
  processPicker.addEventListener("change", () => choose({ process: Number(processPicker.value) }));
  searchField.addEventListener("input", () => choose({ search: searchField.value }, state.search ? "replace" : "push"));
  for (const field of rangeFields) field.addEventListener("change", chooseTypedRange);
  for (const name of CHECKBOXES) {
    const checkbox = byId(name, HTMLInputElement);
    checkbox.addEventListener("change", () => choose({ [name]: checkbox.checked, zoom: [] }));
  }
  for (const tab of PANELS) byId(`tab-${tab}`, HTMLInputElement).addEventListener("change", () => choose({ tab }));
  byId("reset", HTMLButtonElement).addEventListener("click", reset);
  addEventListener("keydown", answerPageKey);
}
