// Uses a page in headless Chromium as a person would: through real input events, and by what is on the screen.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @import { Browser, Page } from "puppeteer-core" */
/** @typedef {{ width?: number, height?: number, hasTouch?: boolean, scheme?: "light" | "dark" }} Device */

const MOUSE_ROW_HEIGHT = 18;
const TOUCH_ROW_HEIGHT = 26;

/**
 * @param {...string} words
 * @returns {string}
 */
export function ucollect(...words) {
  return execFileSync(process.env.UCOLLECT ?? "ucollect", words, { encoding: "utf8", stdio: "pipe", maxBuffer: 1e9 });
}

/** @param {...string} words */
export function report(...words) {
  return JSON.parse(ucollect("report", ...words, "--json"));
}

/**
 * Writes a page, and returns its address.
 * @param {string} name
 * @param {...string} words
 */
export function convert(name, ...words) {
  ucollect("convert", "--format", "html", "-o", name, ...words);
  return pathToFileURL(name).href;
}

/**
 * The first number in a text.
 * @param {string} text
 */
export function numberIn(text) {
  return Number(text.match(/\d[\d,]*(\.\d+)?/)?.[0].replaceAll(",", ""));
}

/** Chromium's sandbox does not run as root, which the tests are. */
export function launch() {
  const args = ["--no-sandbox", "--disable-gpu", "--no-zygote"];
  const ignoreDefaultArgs = ["--hide-scrollbars"];
  return puppeteer.launch({
    executablePath: "/usr/bin/chromium",
    pipe: true,
    args,
    ignoreDefaultArgs,
    timeout: 120_000,
  });
}

/** One tab of the browser. */
export class Visitor {
  /**
   * The script's errors, its dialogs, and what it tried to load.
   * @type {string[]}
   */
  problems = [];
  rowHeight = MOUSE_ROW_HEIGHT;

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    page.on("pageerror", (error) => this.problems.push(String(error)));
    page.on("console", (message) => message.type() === "error" && this.problems.push(message.text()));
    page.on("request", (request) => request.isNavigationRequest() || this.problems.push(request.url()));
    page.on("dialog", (dialog) => {
      this.problems.push(`a dialog: ${dialog.message()}`);
      dialog.dismiss();
    });
  }

  /**
   * Loads an address afresh.
   * @param {string} address
   * @param {Device} device
   */
  async open(address, { width = 1200, height = 800, hasTouch = false, scheme = "light" } = {}) {
    await this.page.goto("about:blank");
    await this.page.setViewport({ width, height, hasTouch, isMobile: hasTouch });
    await this.page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
    await this.page.goto(address);
    this.rowHeight = hasTouch ? TOUCH_ROW_HEIGHT : MOUSE_ROW_HEIGHT;
  }

  /** @param {string} selector */
  text(selector) {
    return this.page.$eval(selector, (element) => element.textContent);
  }

  /** @param {string} selector */
  texts(selector) {
    return this.page.$$eval(selector, (elements) => elements.map((element) => element.textContent));
  }

  /** @param {string} selector */
  value(selector) {
    return this.page.$eval(selector, (element) => element.value);
  }

  /**
   * The cells of a table's body.
   * @param {string} selector
   */
  table(selector) {
    return this.page.$$eval(`${selector} tbody tr`, (rows) =>
      rows.map((row) => [...row.cells].map((it) => it.textContent)),
    );
  }

  /**
   * Clicks the first button in an element whose text is this.
   * @param {string} selector
   * @param {string} text
   */
  async clickButton(selector, text) {
    const index = (await this.texts(`${selector} button`)).indexOf(text);
    if (index < 0) throw new Error(`${selector} has no button ${text}`);
    await (await this.page.$$(`${selector} button`))[index].click();
  }

  /**
   * Presses keys in turn. One may have a modifier, as in `Shift+ArrowLeft`.
   * @param {...string} keys
   */
  async press(...keys) {
    for (const [key, modifier] of keys.map((each) => each.split("+").reverse())) {
      if (modifier) await this.page.keyboard.down(modifier);
      await this.page.keyboard.press(key);
      if (modifier) await this.page.keyboard.up(modifier);
    }
  }

  /**
   * Presses Tab until an element has the focus.
   * @param {string} id
   */
  async tabTo(id) {
    for (let presses = 0; presses < 40; presses++) {
      await this.press("Tab");
      if ((await this.page.evaluate(() => document.activeElement?.id)) === id) return;
    }
    throw new Error(`Tab does not reach ${id}`);
  }

  /**
   * Replaces what a field holds, and leaves the field.
   * @param {string} selector
   * @param {string} text
   */
  async fill(selector, text) {
    await this.page.click(selector, { count: 3 });
    await this.page.keyboard.type(text);
    await this.press("Tab");
  }

  /**
   * The place on the screen that is a share of the way across an element, and some pixels down.
   * @param {string} selector
   * @param {number} across
   * @param {number} down
   * @returns {Promise<[number, number]>}
   */
  async place(selector, across, down) {
    const [left, top, width] = await this.page.$eval(selector, (element) => {
      const area = element.getBoundingClientRect();
      return [area.left, area.top, area.width];
    });
    return [left + across * width, top + down];
  }

  /**
   * @param {number} across
   * @param {number} row Counted from the top of what is in view.
   */
  placeInGraph(across, row) {
    return this.place("#flame", across, (row + 0.5) * this.rowHeight);
  }

  /**
   * The lines of the tooltip at a place in the graph.
   * @param {number} across
   * @param {number} row
   */
  async tipAt(across, row) {
    await this.page.mouse.move(...(await this.placeInGraph(across, row)));
    return this.texts("#tip div");
  }

  /**
   * Moves the mouse down a column of the graph to a frame, and returns that frame's row.
   * @param {number} across
   * @param {string} name
   */
  async rowOf(across, name) {
    for (let row = 0; row < 20; row++) {
      if ((await this.tipAt(across, row))[0] === name) return row;
    }
    throw new Error(`no ${name} at ${across} of the width`);
  }

  /**
   * Moves the mouse along a row of the graph to a frame, and returns how far across it is.
   * @param {number} row
   * @param {string} name
   */
  async acrossOf(row, name) {
    for (let across = 0.01; across < 1; across += 0.03) {
      if ((await this.tipAt(across, row))[0] === name) return across;
    }
    throw new Error(`no ${name} in row ${row}`);
  }

  /**
   * @param {number} across
   * @param {number} row
   */
  async clickGraph(across, row) {
    await this.page.mouse.click(...(await this.placeInGraph(across, row)));
  }

  /**
   * Drags the mouse through the timeline.
   * @param {number} from
   * @param {number} to
   */
  async dragTimeline(from, to) {
    await this.page.mouse.move(...(await this.place("#timeline", from, 40)));
    await this.page.mouse.down();
    await this.page.mouse.move(...(await this.place("#timeline", to, 40)), { steps: 2 });
    await this.page.mouse.up();
  }

  /** The chosen range, as options of `ucollect report`. */
  async rangeOptions() {
    return ["--from", await this.value("#from"), "--to", await this.value("#to")];
  }

  /**
   * The name that the style sheet has for the colour at a place in the graph. Empty where nothing is drawn.
   * @param {number} across
   * @param {number} row
   */
  colourAt(across, row) {
    return this.page.$eval(
      "#flame",
      (canvas, share, y) => {
        const [red, green, blue] = canvas.getContext("2d").getImageData(share * canvas.width, y, 1, 1).data;
        const hex = `#${((red << 16) | (green << 8) | blue).toString(16).padStart(6, "0")}`;
        const style = getComputedStyle(canvas);
        const names = [...document.styleSheets[0].cssRules[0].style].filter((name) => name.startsWith("--"));
        return names.find((name) => style.getPropertyValue(name) === hex)?.slice(2) ?? "";
      },
      across,
      // A label does not reach the top of its box.
      row * this.rowHeight,
    );
  }

  /** All that the controls say and the canvases show. */
  async picture() {
    return this.page.evaluate(() => {
      document.activeElement?.blur();
      const controls = [...document.querySelectorAll("input, select")];
      return {
        controls: controls.map((control) => `${control.id}: ${control.value} ${control.checked}`),
        status: document.getElementById("selection").textContent,
        canvases: [...document.querySelectorAll("canvas:not([hidden])")].map((canvas) => {
          const text = canvas.toDataURL();
          return [...text].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) | 0, 0);
        }),
      };
    });
  }
}
