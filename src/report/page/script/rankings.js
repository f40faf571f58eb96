// The sums by function and by source line, which match those of the text report.

/**
 * A fault in a system call is the caller's doing, but time in the kernel is not the caller's own.
 * @param {number} path
 */
function ownFrame(path) {
  const { stacks } = profile.data;
  const stack = profile.paths.stack[path];
  if (stacks.inKernel[stack] && profile.paths.touched[path] === NONE) {
    return profile.stackFrames[profile.stackStarts[stack + 1] - 1];
  }
  return stacks.callee[stack] === NONE ? stacks.blamed[stack] : stacks.callee[stack];
}

/** By name. A function that is several times in a stack has its weight once. */
function sumFunctions() {
  const { names, frames } = profile.data;
  const { paths, stackStarts, stackFrames } = profile;
  const own = new Sums(names.length);
  const inclusive = new Sums(names.length);
  const latestPath = new Int32Array(names.length).fill(NONE);
  for (let path = 0; path < paths.stack.length; path++) {
    own.addFrom(frames.name[ownFrame(path)], selected.byPath, path);
    if (!selected.byPath.isShown(path)) continue;
    for (let place = stackStarts[paths.stack[path]]; place < stackStarts[paths.stack[path] + 1]; place++) {
      const name = frames.name[stackFrames[place]];
      if (latestPath[name] !== path) inclusive.addFrom(name, selected.byPath, path);
      latestPath[name] = path;
    }
  }
  return { own, inclusive };
}

/** The stacks whose source lines read alike. Those of two builds match only by their function. */
class SourceLines {
  constructor() {
    const { stacks, frames } = profile.data;
    /** @type {Map<string, number>} */
    const numbers = new Map();
    /** One stack for each. @type {number[]} */
    this.stacks = [];
    this.ofStack = stacks.blamed.map((frame, stack) => {
      const details = [this.fileAndLine(frame), frames.name[stacks.callee[stack]], stacks.inKernel[stack]];
      const key = `${frames.name[frame]} ${profile.heading.isComparison ? "" : details.join()}`;
      const number = numbers.get(key) ?? this.stacks.push(stack) - 1;
      numbers.set(key, number);
      return number;
    });
  }

  /** @param {number} frame */
  fileAndLine(frame) {
    const source = profile.source(frame);
    return profile.data.frames.line[frame] > 0 ? ` (${source.slice(source.lastIndexOf("/") + 1)})` : "";
  }

  /** @param {number} number */
  frame(number) {
    return profile.data.stacks.blamed[this.stacks[number]];
  }

  /** @param {number} number */
  label(number) {
    const { callee, inKernel } = profile.data.stacks;
    const stack = this.stacks[number];
    const name = profile.frameLabel(this.frame(number));
    if (profile.heading.isComparison) return name;
    const kernel = inKernel[stack] ? "the kernel, for " : "";
    const called = callee[stack] === NONE ? "" : `${profile.frameLabel(callee[stack])}, called from `;
    return kernel + called + name + this.fileAndLine(this.frame(number));
  }

  sum() {
    const sums = new Sums(this.stacks.length);
    profile.paths.stack.forEach((stack, path) => sums.addFrom(this.ofStack[stack], selected.byPath, path));
    return sums;
  }
}

/** @type {SourceLines} */
let sourceLines;
