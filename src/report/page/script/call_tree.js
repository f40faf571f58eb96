// Merges the selected paths into the tree that the flame graph shows.
//
// A tree of all paths could have a million nodes. So it is built anew for each view, and only as far as its nodes
// are wide enough to see.

/** A shorter run of library frames would gain nothing from folding. */
const SHORTEST_FOLDED_RUN = 4;

/**
 * @typedef {object} TreeNode
 * @property {number} frame One of those that it stands for, which differ only in their lines. NONE for the root.
 * @property {number} depth The root has 0.
 * @property {number[]} paths Those that pass through it.
 * @property {number} weight
 * @property {number} offset The weight to its left.
 * @property {TreeNode | null} parent
 * @property {TreeNode[]} children
 */

/** The frames that are shown of each path, outermost first. */
class Branches {
  /** @param {string} query */
  constructor(query) {
    const { paths, stackStarts } = profile;
    const { frames, names } = profile.data;
    this.query = query;
    this.fold = view.fold;
    this.touched = view.touched;
    const isFound = query ? names.map((name) => name.toLowerCase().includes(query)) : [];
    /** By frame. */
    this.isMatch = Uint8Array.from(frames.name, (name, frame) => Number(isFound[name] || isFound[frames.file[frame]] || 0));
    this.isFoldable = Uint8Array.from(frames.kind, (kind, frame) => Number(kind === FrameKind.LIBRARY && !this.isMatch[frame]));
    const most = paths.stack.reduce((sum, stack) => sum + stackStarts[stack + 1] - stackStarts[stack] + 2, 0);
    this.starts = new Int32Array(paths.stack.length + 1);
    this.frames = new Int32Array(most);
    /** Where each is in its whole path. The program has 0. */
    this.positions = new Int32Array(most);
    this.length = 0;
    for (let path = 0; path < paths.stack.length; path++) this.addPath(path);
  }

  /**
   * @param {number} frame
   * @param {number} position
   */
  push(frame, position) {
    this.frames[this.length] = frame;
    this.positions[this.length++] = position;
  }

  /**
   * A folded run keeps its ends: what the program called, and where that got to.
   * @param {number} path
   */
  addPath(path) {
    const { paths, stackStarts, stackFrames } = profile;
    const start = stackStarts[paths.stack[path]];
    const end = stackStarts[paths.stack[path] + 1];
    if (paths.program[path] !== NONE) this.push(paths.program[path], 0);
    for (let place = start; place < end; place++) {
      this.push(stackFrames[place], place - start + 1);
      let runEnd = place;
      while (this.fold && runEnd < end && this.isFoldable[stackFrames[runEnd]]) runEnd++;
      if (runEnd - place >= SHORTEST_FOLDED_RUN) {
        this.push(profile.foldFrame, place - start + 2);
        place = runEnd - 2;
      }
    }
    if (this.touched && paths.touched[path] !== NONE) this.push(paths.touched[path], end - start + 1);
    this.starts[path + 1] = this.length;
  }

  /**
   * The place in `frames` and `positions` of a path's node at that depth. NONE below its last.
   * @param {number} path
   * @param {number} depth
   */
  placeAt(path, depth) {
    const start = this.starts[path];
    const end = this.starts[path + 1];
    if (depth > end - start) return NONE;
    return view.bottomUp ? end - depth : start + depth - 1;
  }

  /**
   * The depth of the node that shows that position, or hides it.
   * @param {number} path
   * @param {number} position
   */
  depthOf(path, position) {
    const positions = this.positions.subarray(this.starts[path], this.starts[path + 1]);
    const index = Math.max(0, positions.filter((own) => own <= position).length - 1);
    return view.bottomUp ? positions.length - index : index + 1;
  }
}

/** @type {Branches} */
let branches;

function updateBranches() {
  const query = view.search.trim().toLowerCase();
  const isCurrent = branches?.query === query && branches.fold === view.fold && branches.touched === view.touched;
  if (!isCurrent) branches = new Branches(query);
}

/** The column that gives the nodes their widths. */
function widthColumn() {
  return shownColumn() - Number(profile.heading.isComparison && view.before > 0);
}

/**
 * @param {number[]} paths
 * @param {number} column
 */
function weightOfPaths(paths, column) {
  const { values, columns } = selected.byPath;
  let weight = 0;
  for (let index = 0; index < paths.length; index++) weight += values[paths[index] * columns + column];
  return weight;
}

/**
 * The paths of a node, by the name of their next frame.
 * @param {TreeNode} node
 * @returns {Map<number, number[]>}
 */
function pathsByCallee({ paths, depth }) {
  const names = profile.data.frames.name;
  const groups = new Map();
  // Neighbours mostly share it, which saves the look-up.
  let latestName = NONE;
  /** @type {number[]} */
  let latest = [];
  for (let index = 0; index < paths.length; index++) {
    const place = branches.placeAt(paths[index], depth + 1);
    if (place === NONE) continue;
    const name = names[branches.frames[place]];
    if (name !== latestName) {
      latestName = name;
      latest = groups.get(name) ?? [];
      groups.set(name, latest);
    }
    latest.push(paths[index]);
  }
  return groups;
}

/**
 * @param {TreeNode} parent
 * @param {number[]} paths
 * @param {number} frame
 * @returns {TreeNode}
 */
function childNode(parent, paths, frame) {
  const weight = weightOfPaths(paths, widthColumn());
  return { frame, depth: parent.depth + 1, paths, weight, offset: 0, parent, children: [] };
}

/**
 * @param {TreeNode} node
 * @param {number} leastWeight
 */
function addChildren(node, leastWeight) {
  for (const paths of pathsByCallee(node).values()) {
    const child = childNode(node, paths, branches.frames[branches.placeAt(paths[0], node.depth + 1)]);
    if (child.weight > leastWeight) node.children.push(child);
  }
  node.children.sort((one, other) => other.weight - one.weight);
  let offset = node.offset;
  for (const child of node.children) {
    child.offset = offset;
    offset += child.weight;
  }
}

/** @param {number} leastShare Of the node that is zoomed in on. Narrower ones are left out. */
function buildTree(leastShare) {
  updateBranches();
  const paths = selected.shownPaths();
  /** @type {TreeNode} */
  const root = { frame: NONE, depth: 0, paths, weight: weightOfPaths(paths, widthColumn()), offset: 0, parent: null, children: [] };
  const rows = [[root]];
  let zoomed = root;
  const zoomDepth = view.zoomPath === NONE ? 0 : branches.depthOf(view.zoomPath, view.zoomPosition);
  while (zoomed.depth < zoomDepth) {
    const frame = branches.frames[branches.placeAt(view.zoomPath, zoomed.depth + 1)];
    const child = childNode(zoomed, pathsByCallee(zoomed).get(profile.data.frames.name[frame]) ?? [], frame);
    zoomed.children.push(child);
    zoomed = child;
    rows.push([child]);
  }
  for (let row = [zoomed]; row.length > 0; ) {
    for (const node of row) addChildren(node, leastShare * zoomed.weight);
    row = row.flatMap((node) => node.children);
    if (row.length > 0) rows.push(row);
  }
  return { root, zoomed, rows };
}

/**
 * The view that zooms in on a path's node at that depth.
 * @param {number} path
 * @param {number} depth
 */
function zoomOn(path, depth) {
  if (depth === 0) return { zoomPath: NONE, zoomPosition: 0 };
  return { zoomPath: path, zoomPosition: branches.positions[branches.placeAt(path, depth)] };
}

/**
 * The first node that matches on each path, the heaviest first. So no weight is in two of them.
 * @param {number[]} paths
 */
function findMatches(paths) {
  const names = profile.data.frames.name;
  /** @type {Map<string, { path: number, depth: number, weight: number }>} */
  const matches = new Map();
  for (const path of branches.query ? paths : []) {
    // Two hashes of the names so far stand for the node.
    let hash = 0;
    let otherHash = 0;
    for (let depth = 1, place; (place = branches.placeAt(path, depth)) !== NONE; depth++) {
      const frame = branches.frames[place];
      hash = (Math.imul(hash, 1000003) + names[frame] + 1) | 0;
      otherHash = Math.imul(otherHash ^ (names[frame] + 1), 0x2545f491);
      if (!branches.isMatch[frame]) continue;
      const key = `${hash} ${otherHash}`;
      const match = matches.get(key) ?? { path, depth, weight: 0 };
      match.weight += selected.byPath.at(path, widthColumn());
      matches.set(key, match);
      break;
    }
  }
  return [...matches.values()].filter((match) => match.weight > 0).sort((one, other) => other.weight - one.weight);
}

/**
 * The frames that a node stands for, the heaviest first.
 * @param {TreeNode} node
 */
function framesOf(node) {
  /** @type {Map<number, number>} */
  const weights = new Map();
  for (const path of node.paths) {
    const frame = branches.frames[branches.placeAt(path, node.depth)];
    weights.set(frame, (weights.get(frame) ?? 0) + selected.byPath.at(path, widthColumn()));
  }
  return [...weights].sort((one, other) => other[1] - one[1]).map(([frame, weight]) => ({ frame, weight }));
}
