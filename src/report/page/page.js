"use strict";
const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#f08c00", "#c2255c", "#1971c2", "#2f9e44", "#7048e8"];
const ROW_PIXELS = 21, NARROWEST_FRAME = 0.001, SHOWN_ROWS = 10;
// One measure is shown at a time, so that unlike things are never added.
let shown = data.firstKind;
const sum = counts => counts[shown];
const number = value => value.toLocaleString("en-US");
const percent = (part, whole) => (100 * part / (whole || 1)).toFixed(1) + "%";
let root, zoomed;

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent: text, className}));
}

function bytes(count) {
  const step = Math.min(3, Math.floor(Math.log2(count || 1) / 10));
  return +(count / 1024 ** step).toFixed(1) + [" B", " KiB", " MiB", " GiB"][step];
}

const duration = ns => ns < 1e9 ? +(ns / 1e6).toPrecision(3) + " ms" : +(ns / 1e9).toPrecision(4) + " s";

// A C++ name without its return type, template arguments, parameters and qualifiers.
function shortName(name) {
  // The name of an operator may hold spaces and brackets, so it is set aside meanwhile.
  const operators = [];
  const operator = /\boperator(\(\)|\[\]| (new|delete)(\[\])?|<=>|<<=?|>>=?|->\*?|[-+*\/%^&|~!=<>,]{1,2}| [\w: *&]+)/g;
  let short = name.replace(operator, found => `\0${operators.push(found) - 1}\0`).replaceAll("(anonymous namespace)::", "");
  // Generated code and Rust's trait methods have names of other forms.
  if (!/^[\w\0].*(::|[\w\0>]\()/.test(short)) return name;
  for (let before; short !== before; ) [before, short] = [short, short.replace(/<[^<>]*>|\([^()]*\)( const| volatile| &&?)*| ?\[[^[\]]*\]/g, "")];
  return short.trim().split(" ").pop().replace(/\0(\d+)\0/g, (_, index) => operators[index]) || name;
}

function buildTree() {
  const node = (name, parent, isTouched) => ({name, parent, isTouched, count: 0, children: new Map()});
  root = zoomed = node("all", null, false);
  for (const stack of data.stacks) {
    const count = sum(stack.counts);
    if (!count) continue;
    const hasTouched = stack.touched !== null && byId("show-touched").checked;
    let at = root;
    root.count += count;
    (hasTouched ? [...stack.frames, stack.touched] : stack.frames).forEach((name, depth) => {
      if (!at.children.has(name)) at.children.set(name, node(data.names[name], at, depth === stack.frames.length));
      at = at.children.get(name);
      at.count += count;
    });
  }
}

function drawFlame() {
  const flame = byId("flame"), query = byId("search").value.trim().toLowerCase();
  const isMatch = node => query !== "" && node !== root && node.name.toLowerCase().includes(query);
  const matching = node => isMatch(node) ? node.count : [...node.children.values()].reduce((total, child) => total + matching(child), 0);
  let rows = 0;
  function drawFrame(node, depth, left, width) {
    const frame = add(flame, "div", node.isTouched ? node.name : shortName(node.name), (node.isTouched ? "touched " : "") + (isMatch(node) ? "match" : ""));
    const hash = [...node.name].reduce((mixed, letter) => (mixed * 31 + letter.codePointAt(0)) % 9973, 7);
    Object.assign(frame.style, {top: depth * ROW_PIXELS + "px", left: 100 * left + "%", width: 100 * width + "%"});
    if (!node.isTouched) frame.style.background = `hsl(${18 + hash % 30} 90% ${68 + hash % 13}%)`;
    frame.title = `${node.name}: ${number(node.count)} (${percent(node.count, root.count)})`;
    frame.onmouseenter = () => byId("hovered").textContent = frame.title;
    frame.onclick = () => { zoomed = node; drawFlame(); };
    rows = Math.max(rows, depth + 1);
  }
  function drawBranch(node, depth, left) {
    if (node.count < NARROWEST_FRAME * zoomed.count) return;
    drawFrame(node, depth, left, node.count / (zoomed.count || 1) || 1);
    for (const child of [...node.children.values()].sort((one, other) => other.count - one.count)) {
      drawBranch(child, depth + 1, left);
      left += child.count / zoomed.count;
    }
  }
  flame.replaceChildren();
  const ancestors = [];
  for (let node = zoomed.parent; node; node = node.parent) ancestors.unshift(node);
  ancestors.forEach((node, depth) => drawFrame(node, depth, 0, 1));
  drawBranch(zoomed, ancestors.length, 0);
  flame.style.height = rows * ROW_PIXELS + "px";
  byId("reset").hidden = zoomed === root;
  byId("matches").textContent = query && `${number(matching(root))} match (${percent(matching(root), root.count)})`;
}

function drawTimeline() {
  const length = Math.max(1, ...data.timelines.map(cells => cells.length));
  const columns = Array.from({length}, (_, cell) => data.timelines.map(cells => cells[cell] || 0));
  const peak = Math.max(...columns.map(sum));
  byId("timeline").replaceChildren();
  columns.forEach((counts, cell) => {
    const column = add(byId("timeline"), "div");
    column.title = `${duration(cell * data.cellNs)}: ${number(sum(counts))}`;
    counts.forEach((count, kind) => {
      if (count && kind === shown) Object.assign(add(column, "div").style, {height: `max(1px, ${100 * count / peak}%)`, background: COLOURS[kind % COLOURS.length]});
    });
  });
  byId("peak").textContent = `At most ${number(peak)} in ${duration(data.cellNs)}`;
  byId("axis").replaceChildren();
  for (let quarter = 0; quarter <= 4; quarter++) add(byId("axis"), "span", duration(length * data.cellNs * quarter / 4));
}

function drawPages(row, mapping) {
  const cells = mapping.cells;
  const strip = add(add(row, "td", "", "strip"), "div"), most = Math.max(...cells);
  cells.forEach((count, cell) => {
    const mark = add(strip, "span");
    mark.style.opacity = count && 0.35 + 0.65 * count / most;
    mark.title = `${number(count)} at ${bytes(cell * mapping.cellBytes)}${mapping.fromTop ? " below the top" : ""}`;
  });
  add(row, "td", bytes(cells.length * mapping.cellBytes), "number faint");
}

function drawTable(id, drawMore = () => {}, limit = SHOWN_ROWS) {
  const table = byId(id), rows = data[id].filter(row => sum(row.counts)).sort((one, other) => sum(other.counts) - sum(one.counts));
  table.replaceChildren();
  const heading = add(table, "tr");
  for (const kind of data.kinds) add(heading, "th", kind, "number");
  for (const entry of rows.slice(0, limit)) {
    const row = add(table, "tr");
    for (const count of entry.counts) add(row, "td", number(count), "number");
    add(row, "td", entry.label);
    drawMore(row, entry);
  }
  if (rows.length <= limit) return;
  const last = Object.assign(add(add(table, "tr"), "td"), {colSpan: data.kinds.length + 3});
  add(last, "button", `Show ${rows.length - limit} more`).onclick = () => drawTable(id, drawMore, Infinity);
}

function drawAll() {
  byId("kinds").querySelectorAll("button").forEach((button, kind) => button.setAttribute("aria-pressed", kind === shown));
  buildTree();
  drawFlame();
  drawTimeline();
  drawTable("mappings", drawPages);
  drawTable("causes");
  drawTable("processes");
  drawTable("lines");
  drawTable("threads");
}

document.title = byId("title").textContent = data.program ? `Profile of ${data.program}` : "Profile";
data.kinds.forEach((name, kind) => {
  const button = add(byId("kinds"), "button", `${number(data.totals[kind])} ${name}`);
  button.style.setProperty("--colour", COLOURS[kind % COLOURS.length]);
  button.onclick = () => { shown = kind; drawAll(); };
});
add(byId("kinds"), "span", `\u2003${number(data.lost)} lost`, "faint");
for (const caveat of data.caveats) add(byId("caveats"), "li", caveat);
byId("cost").textContent = data.cost;
for (const id of ["advice", "slowest"]) {
  for (const lines of data[id]) {
    const item = add(byId(id), "li");
    for (const line of lines) add(item, "p", line);
  }
}
byId("advice-section").hidden = data.advice.length === 0;
byId("faults-section").hidden = data.slowest.length === 0;
byId("mappings-section").hidden = data.mappings.length === 0;
byId("show-touched").onchange = drawAll;
byId("search").oninput = drawFlame;
byId("reset").onclick = () => { zoomed = root; drawFlame(); };
drawAll();
