// Paints the call tree, and lets the user move, zoom and search in it.

const ROW_HEIGHT = 20;
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABEL = 26;
const MOST_SOURCE_LINES = 3;
const MATCH_COLOUR = "#e599f7";
/** By `FrameKind`. */
const FRAME_STYLES = [
  { label: "the program's code", hue: 32, saturation: 95 },
  { label: "libraries", hue: 210, saturation: 45 },
  { label: "the kernel", hue: 262, saturation: 50 },
  { label: "programs and notes", hue: 0, saturation: 0 },
  { label: "what was touched", hue: 135, saturation: 42 },
];

const flame = {
  /** @type {ReturnType<typeof buildTree> | null} */
  tree: null,
  /** The one that the keys move, and that the buttons act on. @type {TreeNode | null} */
  current: null,
  /** @type {ReturnType<typeof findMatches>} */
  matches: [],
  /** What it last scrolled for. */
  zoomKey: "",
};

/**
 * Red for growth and blue for less, the deeper the more.
 * @param {number} growth From -1 to 1.
 */
function changeColour(growth) {
  const depth = Math.sqrt(Math.abs(growth));
  return `hsl(${growth > 0 ? 4 : 212} ${90 * depth}% ${88 - 20 * depth}%)`;
}

/** @param {TreeNode} node */
function beforeAndAfter(node) {
  return { before: weightOfPaths(node.paths, shownColumn() - 1), after: weightOfPaths(node.paths, shownColumn()) };
}

/** @param {TreeNode} node */
function nodeColour(node) {
  const { frames } = profile.data;
  if (branches.query && node.parent && framesOf(node).some(({ frame }) => branches.isMatch[frame])) return MATCH_COLOUR;
  if (profile.heading.isComparison) {
    const { before, after } = beforeAndAfter(node);
    return changeColour((after - before) / (Math.max(before, after) || 1));
  }
  const { hue, saturation } = FRAME_STYLES[node.parent ? frames.kind[node.frame] : FrameKind.MARKER];
  // Neighbours differ a little.
  const shade = node.parent ? (frames.name[node.frame] * 7) % 11 : 5;
  return `hsl(${hue + shade - 5} ${saturation}% ${70 + shade}%)`;
}

/** @param {TreeNode} node */
function nodeLabel(node) {
  return node.parent ? profile.frameLabel(node.frame) : "all";
}

/**
 * From 0 to 1. The nodes above the zoom fill their rows.
 * @param {TreeNode} node
 * @param {TreeNode} zoomed
 */
function extentOf(node, zoomed) {
  if (node.depth <= zoomed.depth) return { left: 0, width: 1 };
  return { left: node.offset / zoomed.weight, width: node.weight / zoomed.weight };
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} label
 * @param {number} room
 */
function fitted(context, label, room) {
  const width = context.measureText(label).width;
  return width <= room ? label : `${label.slice(0, Math.max(1, Math.floor((label.length * room) / width) - 2))}…`;
}

/** Only the rows that are scrolled into view. */
function paintFlame() {
  if (!flame.tree) return;
  const { rows, zoomed } = flame.tree;
  const { clientWidth, clientHeight, scrollTop } = byId("flame");
  const canvas = /** @type {HTMLCanvasElement} */ (byId("flame-canvas"));
  const height = Math.min(clientHeight, rows.length * ROW_HEIGHT);
  canvas.style.height = `${height}px`;
  const context = contextOf(canvas, clientWidth, height);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  context.strokeStyle = "#1c2330";
  for (const node of rows.slice(Math.floor(scrollTop / ROW_HEIGHT), Math.ceil((scrollTop + height) / ROW_HEIGHT)).flat()) {
    const extent = extentOf(node, zoomed);
    const left = extent.left * clientWidth;
    const width = Math.max(1, extent.width * clientWidth - 1);
    const top = node.depth * ROW_HEIGHT - scrollTop;
    context.globalAlpha = node.depth < zoomed.depth ? 0.65 : 1;
    context.fillStyle = nodeColour(node);
    context.fillRect(left, top, width, ROW_HEIGHT - 1);
    if (node === flame.current) context.strokeRect(left + 1.5, top + 1.5, Math.max(0, width - 3), ROW_HEIGHT - 4);
    if (width < NARROWEST_LABEL) continue;
    context.fillStyle = "#1c2330";
    context.fillText(fitted(context, nodeLabel(node), width - 8), left + 4, top + ROW_HEIGHT / 2, width - 6);
  }
}

/** @param {TreeNode} node */
function describeWeight(node) {
  const measure = shownMeasure();
  if (!profile.heading.isComparison) {
    return `${formatAmount(measure, node.weight)} ${measure.name}, ${formatShare(node.weight, flame.tree?.root.weight ?? 0)}`;
  }
  const { before, after } = beforeAndAfter(node);
  return `${describeChange(measure, before, after)} ${measure.name}`;
}

/** @param {TreeNode} node */
function describeSource(node) {
  if (node.frame === profile.foldFrame) return "Library frames. Turn off “Fold libraries” to see them.";
  const frames = node.parent ? framesOf(node).filter(({ frame }) => profile.source(frame) !== "") : [];
  const places = frames.slice(0, MOST_SOURCE_LINES).map(({ frame, weight }) => {
    return profile.source(frame) + (frames.length > 1 ? ` (${formatShare(weight, node.weight)})` : "");
  });
  return places.join(", ") + (frames.length > MOST_SOURCE_LINES ? `, and ${frames.length - MOST_SOURCE_LINES} more lines` : "");
}

/** @param {TreeNode | null} node */
function describeNode(node) {
  const box = emptied("frame");
  if (!node) return;
  const firstLine = add(box, "p");
  add(firstLine, "b", nodeLabel(node));
  add(firstLine, "span", `: ${describeWeight(node)}`);
  if (node.weight === 0 && node.parent) add(box, "p", "This view has nothing in it. Reset the zoom to see what it has.");
  add(box, "p", describeSource(node), "faint");
  const fullName = profile.data.names[profile.data.frames.name[node.frame]];
  if (node.parent && fullName !== nodeLabel(node)) add(box, "p", fullName, "faint");
}

/** @param {TreeNode} node */
function isFunction(node) {
  return node.parent !== null && node.frame !== profile.foldFrame && profile.data.frames.kind[node.frame] < FrameKind.MARKER;
}

/** @param {TreeNode} node */
function makeCurrent(node) {
  flame.current = node;
  inputById("keep-function").disabled = !isFunction(node);
  describeNode(node);
  paintFlame();
}

/** @param {TreeNode} node */
function scrollToNode(node) {
  const box = byId("flame");
  const top = node.depth * ROW_HEIGHT;
  box.scrollTop = Math.max(Math.min(box.scrollTop, top), top + ROW_HEIGHT - box.clientHeight);
}

/** The place among the matches of the one that is zoomed in on, or NONE. */
function zoomedMatch() {
  const zoomed = flame.tree?.zoomed;
  const paths = new Set(zoomed?.paths);
  return flame.matches.findIndex(({ path, depth }) => depth === zoomed?.depth && paths.has(path));
}

/** @param {number} total */
function describeMatches(total) {
  if (!branches.query) return "";
  if (flame.matches.length === 0) return "No function or file in this view has that in its name.";
  const weight = flame.matches.reduce((sum, match) => sum + match.weight, 0);
  const amount = `${formatAmount(shownMeasure(), weight)} ${shownMeasure().name} (${formatShare(weight, total)})`;
  const index = zoomedMatch();
  const count = `${index === NONE ? "Matches:" : `Match ${index + 1} of`} ${flame.matches.length}.`;
  return `${count} The stacks with a match have ${amount}, each counted once.`;
}

function drawFlame() {
  inputById("bottom-up").checked = view.bottomUp > 0;
  inputById("fold").checked = view.fold > 0;
  inputById("touched").checked = view.touched > 0;
  inputById("before").checked = view.before > 0;
  if (inputById("search").value !== view.search) inputById("search").value = view.search;
  const tree = buildTree(NARROWEST_FRAME / (byId("flame").clientWidth || 1));
  flame.tree = tree;
  flame.matches = findMatches(tree.root.paths);
  byId("matches").textContent = describeMatches(tree.root.weight);
  inputById("previous").disabled = flame.matches.length === 0;
  inputById("next").disabled = flame.matches.length === 0;
  inputById("reset-zoom").disabled = tree.zoomed === tree.root;
  byId("flame-rows").style.height = `${tree.rows.length * ROW_HEIGHT}px`;
  const zoomKey = `${view.zoomPath} ${tree.zoomed.depth}`;
  // A few callers stay in view, and there is room for the callees.
  if (zoomKey !== flame.zoomKey) byId("flame").scrollTop = (tree.zoomed.depth - 4) * ROW_HEIGHT;
  flame.zoomKey = zoomKey;
  makeCurrent(tree.zoomed);
}

/** @param {MouseEvent} event */
function nodeAt(event) {
  if (!flame.tree) return undefined;
  const { rows, zoomed } = flame.tree;
  const share = shareAcross(byId("flame-rows"), event);
  const depth = Math.floor((event.clientY - byId("flame-rows").getBoundingClientRect().top) / ROW_HEIGHT);
  return rows[depth]?.find((node) => {
    const { left, width } = extentOf(node, zoomed);
    return share >= left && share <= left + width;
  });
}

/** @param {TreeNode} node */
function zoomTo(node) {
  // Bottom-up, the zoom follows just this path.
  const weightOf = (/** @type {number} */ path) => selected.byPath.at(path, widthColumn());
  const heaviest = node.paths.reduce((best, path) => (weightOf(path) > weightOf(best) ? path : best), node.paths[0] ?? view.zoomPath);
  changeView(zoomOn(heaviest, node.depth));
}

/** @param {number} step */
function jumpToMatch(step) {
  const index = zoomedMatch();
  const match = flame.matches.at(index === NONE ? Math.min(step, 0) : (index + step) % flame.matches.length);
  if (match) changeView(zoomOn(match.path, match.depth));
}

/** @param {KeyboardEvent} event */
function onFlameKey(event) {
  const { tree, current } = flame;
  if (!tree || !current || event.altKey || event.ctrlKey || event.metaKey) return;
  const row = tree.rows[current.depth];
  /** @type {Record<string, TreeNode | null | undefined>} */
  const moves = {
    ArrowUp: current.parent,
    ArrowDown: current.children[0],
    ArrowLeft: row[row.indexOf(current) - 1],
    ArrowRight: row[row.indexOf(current) + 1],
  };
  if (event.key in moves) {
    const next = moves[event.key] ?? current;
    scrollToNode(next);
    makeCurrent(next);
  } else if (event.key === "Enter") {
    zoomTo(current);
  } else if (event.key === "Escape") {
    zoomTo(tree.zoomed.parent ?? tree.root);
  } else {
    return;
  }
  event.preventDefault();
}

function fillFrameLegend() {
  const kinds = FRAME_STYLES.map(({ label, hue, saturation }) => ({ label, colour: `hsl(${hue} ${saturation}% 75%)` }));
  const changes = [
    { label: "grew", colour: changeColour(1) },
    { label: "the same", colour: changeColour(0) },
    { label: "shrank. What is gone shows with the widths from before", colour: changeColour(-1) },
  ];
  for (const { label, colour } of profile.heading.isComparison ? changes : kinds) {
    prependSwatch(add(byId("frame-legend"), "span", label), colour);
  }
}

function listenToFlame() {
  const box = byId("flame");
  box.onscroll = paintFlame;
  box.onkeydown = onFlameKey;
  box.onmousemove = (event) => describeNode(nodeAt(event) ?? flame.current);
  box.onmouseleave = () => describeNode(flame.current);
  byId("flame-rows").onclick = (event) => {
    const node = nodeAt(event);
    if (node) zoomTo(node);
  };
  for (const [id, name] of Object.entries({ "bottom-up": "bottomUp", fold: "fold", touched: "touched", before: "before" })) {
    byId(id).onchange = () => changeView({ [name]: Number(inputById(id).checked) });
  }
  byId("search").oninput = () => changeView({ search: inputById("search").value }, view.search ? "replaceState" : "pushState");
  byId("search").onkeydown = (event) => {
    if (event.key === "Enter") jumpToMatch(event.shiftKey ? -1 : 1);
  };
  byId("previous").onclick = () => jumpToMatch(-1);
  byId("next").onclick = () => jumpToMatch(1);
  byId("reset-zoom").onclick = () => changeView(zoomOn(NONE, 0));
  byId("keep-function").onclick = () => changeView({ function: profile.data.frames.name[flame.current?.frame ?? 0] });
}
