// Holds what the user has chosen, and redraws when it changes.

const LEGEND = { own: "own code", managed: "framework", jit: "JIT", gc: "GC", native: "native", kernel: "kernel" };
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map(element => [element.id, element]));
const view = { range: [0, sliceCount], matches: null };

function add(parent, tag, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

function chooseProcess() {
  const process = data.processes[ui.process.value];
  const processes = process ? [process] : data.processes;
  view.root = process ? process.root : -1;
  view.slices = sliceWeights(view.root);
  view.pauses = processes.flatMap(each => each.pauses);
  const label = (each, counter) => processes.length > 1 ? `${counter.name}, ${each.name}` : counter.name;
  view.counters = processes.flatMap(each => each.counters.map(counter => ({ ...counter, name: label(each, counter) })));
  ui.counter.replaceChildren();
  view.counters.forEach((counter, index) => ui.counter.add(new Option(counter.name, index)));
  const varieties = view.counters.map(({ points }) => new Set(points.map(([, value]) => value)).size);
  ui.counter.value = varieties.reduce((best, variety, index) => variety > varieties[best] ? index : best, 0);
  ui.counters.hidden = view.counters.length === 0;
  select();
}

/** Sums the chosen process and time range again, and stays zoomed to the same frames if they remain. */
function select() {
  const path = [];
  for (let box = view.zoomed; box?.parent; box = box.parent) path.push(box.frame);
  view.weights = selectWeights(view.root, view.range);
  view.top = view.zoomed = rootBox(view.weights, ui.inverted.checked, ui.own.checked);
  for (const frame of path.reverse()) {
    const child = view.zoomed.children.find(box => box.frame === frame);
    if (!child) break;
    view.zoomed = child;
  }
  const [from, to] = view.range.map(sliceTime);
  const paused = view.pauses.reduce((sum, [start, , length]) => sum + (start >= from && start < to ? length : 0), 0);
  ui.selection.textContent = `${formatWeight(view.top.weight)} from ${from.toFixed(2)} s to ${to.toFixed(2)} s` +
    (paused > 0 ? `; GC paused ${formatNumber(paused * 1e3)} ms` : "");
  search();
  draw();
}

function search() {
  const text = ui.search.value.trim().toLowerCase();
  const fits = frame => frame.name.toLowerCase().includes(text) || frame.module.toLowerCase() === text;
  view.matches = text === "" ? null : Uint8Array.from(frames, fits);
  ui.matches.textContent = view.matches ? `${formatPercent(matchingWeight(view.weights, view.matches), view.top.weight)} match` : "";
}

function draw() {
  drawTimeline(ui.timeline, view.slices, view.pauses, view.range);
  const counter = view.counters[ui.counter.value];
  if (counter) {
    const [low, high] = drawCounter(ui["counter-chart"], counter.points);
    ui["counter-range"].textContent = `${formatNumber(low)} to ${formatNumber(high)} ${counter.unit}`;
  }
  // The height decides whether there is a scroll bar, which in turn decides the width.
  ui.extent.style.height = `${layOut(view.zoomed, ui.scroller.offsetWidth).length * ROW_HEIGHT}px`;
  ui.flame.style.height = `${Math.min(ui.scroller.clientHeight, ui.extent.clientHeight)}px`;
  view.rows = layOut(view.zoomed, ui.flame.clientWidth);
  paint();
}

function paint() {
  drawFlame(ui.flame, view.rows, view.zoomed, view.matches, ui.scroller.scrollTop);
}

function reset() {
  Object.assign(view, { range: [0, sliceCount], zoomed: null });
  ui.search.value = "";
  select();
}

function showTip(event, lines) {
  ui.tip.replaceChildren();
  ui.tip.hidden = lines.length === 0;
  lines.filter(line => line !== "").forEach(line => add(ui.tip, "div", line));
  ui.tip.style.left = "0";
  const below = event.clientY + 16;
  ui.tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - ui.tip.offsetWidth - 8), 0)}px`;
  ui.tip.style.top = `${below + ui.tip.offsetHeight < innerHeight ? below : event.clientY - ui.tip.offsetHeight - 8}px`;
}

function pointedBox(event) {
  const corner = ui.flame.getBoundingClientRect();
  return boxAt(view.rows, event.clientX - corner.left, event.clientY - corner.top + ui.scroller.scrollTop);
}

function pointedSlice(event) {
  const area = ui.timeline.getBoundingClientRect();
  const slice = Math.floor((event.clientX - area.left) / area.width * duration / data.sliceSeconds);
  return Math.max(0, Math.min(slice, sliceCount - 1));
}

ui.flame.onpointermove = event => {
  const box = pointedBox(event);
  const share = () => `${formatPercent(box.weight, view.top.weight)}, ${formatWeight(box.weight)}`;
  showTip(event, box ? [boxName(box), frames[box.frame]?.module ?? "", share()] : []);
};
ui.flame.onclick = event => {
  view.zoomed = pointedBox(event) ?? view.zoomed;
  draw();
};
ui.timeline.onpointerdown = event => {
  view.drag = { slice: pointedSlice(event), x: event.clientX };
};
ui.timeline.onpointermove = event => {
  const slice = pointedSlice(event);
  showTip(event, [`${sliceTime(slice).toFixed(2)} s`, formatRate(view.slices[slice].reduce((sum, weight) => sum + weight, 0))]);
};
function dragTo(event) {
  const ends = [view.drag.slice, pointedSlice(event)];
  const isClick = Math.abs(event.clientX - view.drag.x) < 3;
  view.range = isClick ? [0, sliceCount] : [Math.min(...ends), Math.max(...ends) + 1];
  drawTimeline(ui.timeline, view.slices, view.pauses, view.range);
}
onpointermove = event => view.drag && dragTo(event);
onpointerup = event => {
  if (!view.drag) return;
  dragTo(event);
  view.drag = null;
  select();
};
ui.flame.onpointerleave = ui.timeline.onpointerleave = () => { ui.tip.hidden = true; };
ui.process.onchange = chooseProcess;
ui.inverted.onchange = ui.own.onchange = () => {
  view.zoomed = null;
  select();
};
ui.search.oninput = () => {
  search();
  paint();
};
ui.reset.onclick = reset;
ui.scroller.onscroll = paint;
ui.counter.onchange = onresize = matchMedia("(prefers-color-scheme: dark)").onchange = draw;
onkeydown = event => {
  if (event.key === "Escape") reset();
  if (event.key === "/" && event.target !== ui.search) {
    event.preventDefault();
    ui.search.focus();
  }
};

document.title = `${data.title}: ${data.file}`;
ui.title.textContent = document.title;
ui.subtitle.textContent = `recorded ${data.started}. Drag in the timeline to select; click a frame to zoom.`;
data.warnings.forEach(warning => add(ui.warnings, "li", warning));
for (const [colour, meaning] of Object.entries(LEGEND)) {
  const entry = add(ui.legend, "span", "");
  add(entry, "i", "").style.background = `var(--${colour})`;
  entry.append(meaning);
}

const rootWeights = new Float64Array(stackCount);
forEachWeight(-1, (stack, _slice, weight) => { rootWeights[rootOf[stack]] += weight; });
const allWeight = rootWeights.reduce((sum, weight) => sum + weight, 0);
data.processes.sort((a, b) => rootWeights[b.root] - rootWeights[a.root]);
ui.process.add(new Option(`All processes (${data.processes.length})`, "all"));
data.processes.forEach((process, index) => {
  ui.process.add(new Option(`${process.name}, ${formatPercent(rootWeights[process.root], allWeight)}`, index));
});
chooseProcess();
