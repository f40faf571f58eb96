// Applies the filters, and adds up the rows that pass.
//
// A panel that can set a filter ignores that one, so that it still shows what else could be chosen.

/** The bits of `Selected.misses`. */
const Miss = { PROCESS: 1, THREAD: 2, MAPPING: 4, CAUSE: 8, TIME: 16, FUNCTION: 32 };

/** @type {Selected} */
let selected;

/** A sum for each column, for each of some items. */
class Sums {
  /** @param {number} items */
  constructor(items) {
    this.items = items;
    this.columns = profile.columnCount;
    this.values = new Float64Array(items * this.columns);
  }

  /**
   * @param {number} item
   * @param {number} row
   */
  addRow(item, row) {
    if (item === NONE) return;
    const { rows, heading } = profile.data;
    this.values[item * this.columns + rows.column[row]] += rows.weight[row];
    if (heading.faultTime !== NONE) this.values[item * this.columns + heading.faultTime] += rows.faultNs[row];
  }

  /**
   * @param {number} item
   * @param {Sums} other
   * @param {number} otherItem
   */
  addFrom(item, other, otherItem) {
    for (let column = 0; column < this.columns; column++) {
      this.values[item * this.columns + column] += other.values[otherItem * this.columns + column];
    }
  }

  /**
   * @param {number} item
   * @param {number} column
   */
  at(item, column) {
    return this.values[item * this.columns + column];
  }

  /**
   * Whether it has any of the measure that is shown.
   * @param {number} item
   */
  isShown(item) {
    const column = shownColumn();
    return this.at(item, column) > 0 || (profile.heading.isComparison && this.at(item, column - 1) > 0);
  }
}

/**
 * By stack, whether any of its frames is one of those.
 * @param {Uint8Array} isWanted By frame.
 */
function stacksWith(isWanted) {
  const { stackStarts, stackFrames } = profile;
  const has = new Uint8Array(profile.data.stacks.length);
  for (let stack = 0; stack < has.length; stack++) {
    for (let place = stackStarts[stack]; place < stackStarts[stack + 1] && !has[stack]; place++) {
      has[stack] = isWanted[stackFrames[place]];
    }
  }
  return has;
}

class Selected {
  constructor() {
    const { rows, frames, processes, threads, mappings } = profile.data;
    const isFunction = () => Uint8Array.from(frames.name, (name) => Number(name === view.function));
    this.hasFunction = view.function === NONE ? null : stacksWith(isFunction());
    /** By row, the filters that it does not pass. */
    this.misses = new Uint8Array(rows.length);
    this.total = new Sums(1);
    this.byPath = new Sums(profile.paths.stack.length);
    this.byProcess = new Sums(processes.length);
    this.byThread = new Sums(threads.length);
    this.byMapping = new Sums(mappings.length);
    this.byCause = new Sums(profile.heading.causes.length);
    for (let row = 0; row < rows.length; row++) this.addRow(row);
  }

  /** @param {number} row */
  missesOf(row) {
    const rows = profile.data.rows;
    let misses = 0;
    if (view.process !== NONE && rows.process[row] !== view.process) misses |= Miss.PROCESS;
    if (view.thread !== NONE && rows.thread[row] !== view.thread) misses |= Miss.THREAD;
    if (view.mapping !== NONE && rows.mapping[row] !== view.mapping) misses |= Miss.MAPPING;
    if (view.cause !== NONE && rows.cause[row] !== view.cause) misses |= Miss.CAUSE;
    if (rows.bucket[row] < view.from || rows.bucket[row] >= view.to) misses |= Miss.TIME;
    if (this.hasFunction && !this.hasFunction[profile.paths.stack[profile.rowPaths[row]]]) misses |= Miss.FUNCTION;
    return misses;
  }

  /** @param {number} row */
  addRow(row) {
    const rows = profile.data.rows;
    const misses = this.missesOf(row);
    this.misses[row] = misses;
    if (!(misses & ~Miss.PROCESS)) this.byProcess.addRow(rows.process[row], row);
    if (!(misses & ~Miss.THREAD)) this.byThread.addRow(rows.thread[row], row);
    if (!(misses & ~Miss.MAPPING)) this.byMapping.addRow(rows.mapping[row], row);
    if (!(misses & ~Miss.CAUSE)) this.byCause.addRow(rows.cause[row], row);
    if (misses) return;
    this.total.addRow(0, row);
    this.byPath.addRow(profile.rowPaths[row], row);
  }

  /** The paths that have any of the measure that is shown. */
  shownPaths() {
    const paths = [];
    for (let path = 0; path < this.byPath.items; path++) if (this.byPath.isShown(path)) paths.push(path);
    return paths;
  }
}
