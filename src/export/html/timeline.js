// Draws the timeline with its GC pauses, and the chart of one counter on the same axis.

const PAUSE_BAND = 9;
const AXIS_BAND = 16;
const duration = Math.max(data.end - data.start, 1e-6);

function sliceTime(slice) {
  return Math.min(data.start + slice * data.sliceSeconds, data.end);
}

function timeToX(time, width) {
  return (time - data.start) / duration * width;
}

/** For each time slice, its weight in each colour. */
function sliceWeights(root) {
  const slices = Array.from({ length: sliceCount }, () => new Float64Array(COLOURS.length));
  forEachWeight(root, (stack, slice, weight) => {
    slices[Math.min(slice, sliceCount - 1)][colourOf[stack]] += weight;
  });
  return slices;
}

function formatRate(weight) {
  const rate = weight * data.scale / data.sliceSeconds;
  if (data.unit !== "seconds") return `${formatAmount(rate)} a second`;
  return `${formatNumber(rate)} ${data.title === "CPU" ? "CPUs" : "threads"}`;
}

function drawTimeline(canvas, slices, pauses, [firstSlice, endSlice]) {
  const { pen, width, height } = prepare(canvas);
  const x = slice => Math.round(timeToX(sliceTime(slice), width));
  const floor = height - AXIS_BAND;
  const peak = Math.max(...slices.map(slice => slice.reduce((sum, weight) => sum + weight, 0)));
  const colours = COLOURS.map(cssColour);
  slices.forEach((weights, slice) => {
    let top = floor;
    weights.forEach((weight, colour) => {
      const barHeight = weight / (peak || 1) * (floor - PAUSE_BAND - 18);
      pen.fillStyle = colours[colour];
      pen.fillRect(x(slice), top -= barHeight, x(slice + 1) - x(slice), barHeight);
    });
  });

  pen.fillStyle = "#d1242f";
  for (const [start, end] of pauses) {
    pen.fillRect(timeToX(start, width), 0, Math.max(timeToX(end, width) - timeToX(start, width), 0.6), PAUSE_BAND);
  }
  pen.fillStyle = cssColour("faint");
  pen.fillText(`peak ${formatRate(peak)}${pauses.length > 0 ? "; GC pauses are marked above" : ""}`, 6, PAUSE_BAND + 9);
  const rough = duration / Math.max(width / 110, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= rough);
  for (let tick = Math.ceil(data.start / step); tick * step <= data.end; tick++) {
    pen.fillRect(timeToX(tick * step, width), floor, 1, AXIS_BAND);
    pen.fillText(`${Number((tick * step).toPrecision(9))} s`, timeToX(tick * step, width) + 4, floor + 9);
  }

  if (firstSlice > 0 || endSlice < sliceCount) {
    pen.fillStyle = cssColour("page");
    pen.globalAlpha = 0.65;
    pen.fillRect(0, 0, x(firstSlice), floor);
    pen.fillRect(x(endSlice), 0, width, floor);
    pen.globalAlpha = 1;
    pen.strokeStyle = cssColour("accent");
    pen.strokeRect(x(firstSlice) + 0.5, 0.5, x(endSlice) - x(firstSlice) - 1, floor);
  }
}

/** Returns the lowest and the highest value. */
function drawCounter(canvas, points) {
  const { pen, width, height } = prepare(canvas);
  const low = points.reduce((least, [, value]) => Math.min(least, value), Infinity);
  const high = points.reduce((most, [, value]) => Math.max(most, value), -Infinity);
  const base = Math.min(low, 0);
  const y = value => height - 4 - (value - base) / (high - base || 1) * (height - 8);
  pen.strokeStyle = pen.fillStyle = cssColour("accent");
  pen.lineWidth = 1.5;
  pen.beginPath();
  for (const [time, value] of points) {
    pen.lineTo(timeToX(time, width), y(value));
    if (points.length < width / 8) pen.fillRect(timeToX(time, width) - 2, y(value) - 2, 4, 4);
  }
  pen.stroke();
  return [low, high];
}

