// Lays out and draws the flame graph, with its root at the top.

const ROW_HEIGHT = 18;
const MIN_BOX_WIDTH = 1;

/** For each depth, the boxes that are wide enough to see when `zoomed` fills the width. */
function layOut(zoomed, width) {
  const rows = [];
  for (let box = zoomed; box; box = box.parent) rows[box.depth] = [{ box, x: 0, width }];
  const pixels = width / (zoomed.weight || 1);
  for (let row = rows[zoomed.depth]; ;) {
    const below = [];
    for (const placed of row) {
      let x = placed.x;
      for (const box of placed.box.children) {
        if (box.weight * pixels < MIN_BOX_WIDTH) break;
        below.push({ box, x, width: box.weight * pixels });
        x += box.weight * pixels;
      }
    }
    if (below.length === 0) return rows;
    rows.push(row = below);
  }
}

function boxName(box) {
  return box.frame < 0 ? "all" : frames[box.frame].name;
}

function fitted(pen, name, width) {
  const text = name.slice(0, width / 3);
  const needed = pen.measureText(text).width;
  if (needed <= width && text === name) return name;
  return `${text.slice(0, Math.max(Math.floor(text.length * width / Math.max(needed, width)) - 2, 0))}…`;
}

/** Draws the rows that are in view. `matches` is null when nothing is searched for. */
function drawFlame(canvas, rows, zoomed, matches, scrollTop) {
  const { pen, height } = prepare(canvas);
  const colours = Object.fromEntries([...COLOURS, "match"].map(name => [name, cssColour(name)]));
  const end = Math.min(rows.length, Math.ceil((scrollTop + height) / ROW_HEIGHT));
  for (let depth = Math.floor(scrollTop / ROW_HEIGHT); depth < end; depth++) {
    const y = depth * ROW_HEIGHT - scrollTop;
    for (const { box, x, width } of rows[depth]) {
      const isMatch = matches?.[box.frame];
      pen.globalAlpha = depth < zoomed.depth || (matches && !isMatch) ? 0.55 : 1;
      pen.fillStyle = colours[isMatch ? "match" : frames[box.frame]?.colour ?? "label"];
      pen.fillRect(x, y, Math.max(width - 1, 0.6), ROW_HEIGHT - 1);
      if (width < 28) continue;
      pen.globalAlpha = 1;
      pen.fillStyle = "#14171c";
      pen.fillText(fitted(pen, boxName(box), width - 8), x + 4, y + ROW_HEIGHT / 2, width - 6);
    }
  }
}

function boxAt(rows, x, y) {
  return rows[Math.floor(y / ROW_HEIGHT)]?.find(placed => x >= placed.x && x < placed.x + placed.width)?.box;
}

