// Starts the page, and shows it anew whenever the state, the window or the theme changes.

import { showControls, startControls } from "./controls.js";
import { showCounters, startCounters } from "./counters.js";
import { showFindings } from "./findings.js";
import { showFlame, startFlame } from "./flame.js";
import { showMethods } from "./methods.js";
import { showRoutes } from "./routes.js";
import { state, watchState } from "./state.js";
import { showTimeline, startTimeline } from "./timeline.js";

function showPage() {
  // A range needs the end of the document.
  if (state.range && document.readyState === "loading") {
    addEventListener("DOMContentLoaded", showPage);
    return;
  }
  showControls();
  showCounters();
  showTimeline(state.range);
  if (state.tab === "graph") showFlame();
  if (state.tab === "methods") showMethods();
}

startControls();
startCounters();
startFlame();
startTimeline();
showFindings();
showRoutes();
watchState(showPage);
addEventListener("resize", showPage);
// After Back, a browser may put into the controls what they held before.
addEventListener("pageshow", showPage);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showPage);
