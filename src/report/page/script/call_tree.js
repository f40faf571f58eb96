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
 * @property {Int32Array} paths Those that pass through it.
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
 * @param {Int32Array} paths
 * @param {number} column
 */
function weightOfPaths(paths, column) {
  const { values, columns } = selected.byPath;
  let weight = 0;
  for (let index = 0; index < paths.length; index++) weight += values[paths[index] * columns + column];
  return weight;
}

/** Splits the paths of nodes among their children. It reorders them in place, so each node has a part of one list. */
class Splitter {
  /** @param {number} paths */
  constructor(paths) {
    /** By name, its place among the children of the node in hand. */
    this.childOfName = new Int32Array(profile.data.names.length).fill(NONE);
    /** By place in that node's paths. */
    this.childOfPath = new Int32Array(paths);
    this.reordered = new Int32Array(paths);
  }

  /**
   * This is the hot loop.
   * @param {TreeNode} parent
   * @returns {TreeNode[]}
   */
  childrenOf(parent) {
    const { paths } = parent;
    const { childOfName, childOfPath } = this;
    const { starts, frames } = branches;
    const { values, columns } = selected.byPath;
    const names = profile.data.frames.name;
    const column = widthColumn();
    const isBottomUp = view.bottomUp > 0;
    const depth = parent.depth + 1;
    // The first stands for the paths that end here.
    const children = [emptyNode(parent, NONE)];
    const counts = [0];
    for (let index = 0; index < paths.length; index++) {
      const path = paths[index];
      let child = 0;
      if (depth <= starts[path + 1] - starts[path]) {
        const frame = frames[isBottomUp ? starts[path + 1] - depth : starts[path] + depth - 1];
        if (childOfName[names[frame]] === NONE) {
          childOfName[names[frame]] = children.push(emptyNode(parent, frame)) - 1;
          counts.push(0);
        }
        child = childOfName[names[frame]];
      }
      childOfPath[index] = child;
      counts[child]++;
      children[child].weight += values[path * columns + column];
    }
    this.handOut(paths, children, counts);
    children.shift();
    for (const child of children) childOfName[names[child.frame]] = NONE;
    return children;
  }

  /**
   * @param {Int32Array} paths
   * @param {TreeNode[]} children
   * @param {number[]} counts
   */
  handOut(paths, children, counts) {
    const { childOfPath, reordered } = this;
    let end = 0;
    const nextPlaces = counts.map((count, child) => {
      end += count;
      children[child].paths = paths.subarray(end - count, end);
      return end - count;
    });
    if (counts.includes(paths.length)) return;
    for (let index = 0; index < paths.length; index++) reordered[nextPlaces[childOfPath[index]]++] = paths[index];
    paths.set(reordered.subarray(0, paths.length));
  }
}

const NO_PATHS = new Int32Array();

/**
 * @param {TreeNode} parent
 * @param {number} frame
 * @returns {TreeNode}
 */
function emptyNode(parent, frame) {
  return { frame, depth: parent.depth + 1, paths: NO_PATHS, weight: 0, offset: 0, parent, children: [] };
}

/**
 * @param {TreeNode} node
 * @param {TreeNode[]} children
 */
function addChildren(node, children) {
  node.children = children;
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
  const paths = Int32Array.from(selected.shownPaths());
  const splitter = new Splitter(paths.length);
  /** @type {TreeNode} */
  const root = { frame: NONE, depth: 0, paths, weight: weightOfPaths(paths, widthColumn()), offset: 0, parent: null, children: [] };
  const rows = [[root]];
  let zoomed = root;
  const zoomDepth = view.zoomPath === NONE ? 0 : branches.depthOf(view.zoomPath, view.zoomPosition);
  while (zoomed.depth < zoomDepth) {
    const frame = branches.frames[branches.placeAt(view.zoomPath, zoomed.depth + 1)];
    const names = profile.data.frames.name;
    const child = splitter.childrenOf(zoomed).find((node) => names[node.frame] === names[frame]) ?? emptyNode(zoomed, frame);
    zoomed.children.push(child);
    zoomed = child;
    rows.push([child]);
  }
  for (let row = [zoomed]; row.length > 0; ) {
    for (const node of row) addChildren(node, splitter.childrenOf(node).filter((child) => child.weight > leastShare * zoomed.weight));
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
 * @param {Int32Array} paths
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
