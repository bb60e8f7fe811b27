// Uses the flame graph page as a person would, and leaves what it saw in the document as bytes of JSON.
{
  const element = id => document.getElementById(id);
  const point = (id, type, across, down) => {
    const area = element(id).getBoundingClientRect();
    const place = { bubbles: true, clientX: area.left + across * area.width, clientY: area.top + down };
    element(id).dispatchEvent(new PointerEvent(type, place));
  };
  const nameAt = (across, row) => {
    point("flame", "pointermove", across, row * ROW_HEIGHT + 5);
    return element("tip").firstChild?.textContent;
  };
  const change = (id, property, value, type = "change") => {
    element(id)[property] = value;
    element(id).dispatchEvent(new Event(type));
  };
  const hasMatchColour = () => {
    const canvas = element("flame");
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    return pixels.includes(0xffe07aff);
  };
  const status = () => element("selection").textContent;
  const seen = { status: status() };

  const wasDrawnBefore = hasMatchColour();
  change("search", "value", "ONERROR", "input");
  seen.matches = element("matches").textContent;
  seen.matchIsDrawn = hasMatchColour() && !wasDrawnBefore;

  change("inverted", "checked", true);
  const leaves = [...new Set(Array.from({ length: 100 }, (_, step) => nameAt(step / 100, 1)))];
  seen.invertedLeaves = leaves.slice(0, 2);
  point("flame", "click", Array.from({ length: 100 }, (_, step) => step / 100).find(x => nameAt(x, 1) === leaves[1]), 23);
  seen.zoomedFromEdgeToEdge = [nameAt(0.01, 1), nameAt(0.99, 1)];

  change("process", "selectedIndex", 1);
  seen.process = element("process").selectedOptions[0].textContent;
  seen.statusOfProcess = status();

  point("timeline", "pointerdown", 0.3, 40);
  point("timeline", "pointermove", 0.5, 40);
  point("timeline", "pointerup", 0.7, 40);
  seen.statusOfRange = status();
  seen.range = view.range.map(sliceTime);
  element("reset").click();
  seen.statusAfterReset = status();

  seen.injectedElements = document.querySelectorAll("img, b").length;
  document.body.appendChild(document.createElement("output")).append(new TextEncoder().encode(JSON.stringify(seen)).join());
}
