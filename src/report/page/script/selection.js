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
   * Adds up the rows that pass every filter but those `ignored`.
   * @param {ArrayLike<number>} items By row.
   * @param {Uint8Array} misses By row.
   */
  addRows(items, misses, ignored = 0) {
    const { column, weight, faultNs } = profile.data.rows;
    const { faultTime } = profile.heading;
    const { values, columns } = this;
    for (let row = 0; row < misses.length; row++) {
      if (misses[row] & ~ignored || items[row] === NONE) continue;
      values[items[row] * columns + column[row]] += weight[row];
      if (faultTime !== NONE) values[items[row] * columns + faultTime] += faultNs[row];
    }
    return this;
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
    this.markMisses();
    this.byPath = new Sums(profile.paths.stack.length).addRows(profile.rowPaths, this.misses);
    this.byProcess = new Sums(processes.length).addRows(rows.process, this.misses, Miss.PROCESS);
    this.byThread = new Sums(threads.length).addRows(rows.thread, this.misses, Miss.THREAD);
    this.byMapping = new Sums(mappings.length).addRows(rows.mapping, this.misses, Miss.MAPPING);
    this.byCause = new Sums(profile.heading.causes.length).addRows(rows.cause, this.misses, Miss.CAUSE);
    this.total = new Sums(1);
    for (let path = 0; path < this.byPath.items; path++) this.total.addFrom(0, this.byPath, path);
  }

  /**
   * @param {number} miss
   * @param {(row: number) => boolean} passes
   */
  mark(miss, passes) {
    for (let row = 0; row < this.misses.length; row++) if (!passes(row)) this.misses[row] |= miss;
  }

  markMisses() {
    const { rows } = profile.data;
    const { process, thread, mapping, cause, from, to } = view;
    const { hasFunction } = this;
    if (process !== NONE) this.mark(Miss.PROCESS, (row) => rows.process[row] === process);
    if (thread !== NONE) this.mark(Miss.THREAD, (row) => rows.thread[row] === thread);
    if (mapping !== NONE) this.mark(Miss.MAPPING, (row) => rows.mapping[row] === mapping);
    if (cause !== NONE) this.mark(Miss.CAUSE, (row) => rows.cause[row] === cause);
    if (hasTimeFilter()) this.mark(Miss.TIME, (row) => rows.bucket[row] >= from && rows.bucket[row] < to);
    if (hasFunction) this.mark(Miss.FUNCTION, (row) => hasFunction[profile.paths.stack[profile.rowPaths[row]]] === 1);
  }

  /** The paths that have any of the measure that is shown. */
  shownPaths() {
    const paths = [];
    for (let path = 0; path < this.byPath.items; path++) if (this.byPath.isShown(path)) paths.push(path);
    return paths;
  }
}
