// Making elements. Every name gets into the page as text, through `add`.

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent
 * @param {Tag} tag
 */
function add(parent, tag, text = "", className = "") {
  const element = document.createElement(tag);
  element.textContent = text;
  element.className = className;
  return parent.appendChild(element);
}

/**
 * @param {Element} parent
 * @param {string} id It lets the button that replaces this one keep the focus.
 * @param {string} text
 * @param {() => void} onClick
 */
function addButton(parent, id, text, onClick, className = "") {
  const button = add(parent, "button", text, className);
  button.id = id;
  button.onclick = onClick;
  return button;
}

/**
 * @param {Element} parent
 * @param {string} colour
 */
function prependSwatch(parent, colour) {
  const swatch = add(parent, "span", "", "swatch");
  swatch.style.background = colour;
  parent.prepend(swatch);
}

/** @param {string} id */
function emptied(id) {
  byId(id).replaceChildren();
  return byId(id);
}

/**
 * Clears a canvas. Its context then draws in CSS pixels, sharp on any screen.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
function contextOf(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * How far across an element the pointer is, from 0 to 1.
 * @param {Element} element
 * @param {MouseEvent} event
 */
function shareAcross(element, event) {
  const box = element.getBoundingClientRect();
  return Math.min(1, Math.max(0, (event.clientX - box.left) / box.width));
}

/**
 * @param {Element} axis
 * @param {(share: number) => string} labelAt
 */
function fillAxis(axis, labelAt) {
  axis.replaceChildren();
  for (const share of [0, 0.25, 0.5, 0.75, 1]) add(axis, "span", labelAt(share));
}
