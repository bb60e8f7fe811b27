// Finds and makes elements. Text is only ever set as text, so no name can become markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} named ${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * A button that looks like a link.
 * @param {string} text
 * @param {() => void} act
 */
export function makeAction(text, act) {
  const button = make("button", "action", text);
  button.addEventListener("click", act);
  return button;
}

/**
 * A table whose first column holds names, and the others numbers.
 * @param {(Node | string)[]} heads
 * @param {(Node | string)[][]} rows
 */
export function makeTable(heads, rows) {
  const head = make("tr", "", ...heads.map((content) => make("th", "", content)));
  const body = rows.map((cells) => make("tr", "", ...cells.map((content) => make("td", "", content))));
  return make("table", "", make("thead", "", head), make("tbody", "", ...body));
}

/**
 * Replaces an element's children. If one of their buttons had the focus, its successor gets it.
 * @param {HTMLElement} parent
 * @param {...Node} children
 */
export function refill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  parent.replaceChildren(...children);
  if (!focused) return;
  const buttons = [...parent.querySelectorAll("button")];
  const successor = buttons.find((button) => button.textContent === focused.textContent) ?? buttons[0];
  successor?.focus({ preventScroll: true });
}
