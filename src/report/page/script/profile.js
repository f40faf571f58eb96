// The page's data, unpacked into the forms that filtering needs.

const NONE = -1;
const FrameKind = { OWN: 0, LIBRARY: 1, KERNEL: 2, MARKER: 3, TOUCHED: 4 };
/** @type {Record<string, string>} */
const CAUSE_COLOURS = {
  unknown: "#8d99a6",
  "first-touch": "#f59f00",
  retouch: "#e8590c",
  "copy-on-write": "#9c5fe0",
  "shared-write": "#e64980",
  "huge-page": "#12a5a5",
  "page-cache": "#40b057",
  disk: "#2b8ae2",
  swap: "#8a5a2b",
};
const NO_CAUSE_COLOUR = "#5c7cfa";

/** @type {Profile} */
let profile;

/** @returns {Promise<Data>} */
function readData() {
  const bytes = atob(byId("data").textContent ?? "");
  const packed = new Uint8Array(bytes.length);
  for (let index = 0; index < bytes.length; index++) packed[index] = bytes.charCodeAt(index);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

class Profile {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.heading = data.heading;
    this.columnCount = data.heading.measures.length * (data.heading.isComparison ? 2 : 1);
    /** The frames of stack `n` are those of `stackFrames` from `stackStarts[n]` up to the next start. */
    this.stackStarts = new Int32Array(data.stacks.length + 1);
    this.stackFrames = this.unpackStacks();
    /** A path is a stack with its program and with what it touched: one branch of the flame graph. */
    this.paths = { stack: /** @type {number[]} */ ([]), program: /** @type {number[]} */ ([]), touched: /** @type {number[]} */ ([]) };
    this.rowPaths = this.findPaths();
    if (data.heading.isComparison) this.matchMappings();
    this.foldFrame = this.addFrame("⋯", FrameKind.LIBRARY);
    const lastBucket = data.rows.bucket.reduce((last, bucket) => Math.max(last, bucket), 0);
    this.durationNs = Math.max(data.heading.durationNs, lastBucket * data.bucketNs + 1);
    this.bucketCount = Math.ceil(this.durationNs / data.bucketNs);
    this.hasOwnLines = data.frames.kind.some((kind, frame) => kind === FrameKind.OWN && data.frames.line[frame] > 0);
    /** @type {string[]} */
    this.shortNames = new Array(data.names.length);
  }

  unpackStacks() {
    const { stacks, furtherFrames } = this.data;
    const starts = this.stackStarts;
    for (let stack = 0; stack < stacks.length; stack++) {
      starts[stack + 1] = starts[stack] + stacks.shared[stack] + stacks.further[stack];
    }
    const frames = new Int32Array(starts[stacks.length]);
    let next = 0;
    for (let stack = 0; stack < stacks.length; stack++) {
      const shared = stacks.shared[stack];
      if (shared > 0) frames.copyWithin(starts[stack], starts[stack - 1], starts[stack - 1] + shared);
      for (let place = starts[stack] + shared; place < starts[stack + 1]; place++) frames[place] = furtherFrames[next++];
    }
    return frames;
  }

  findPaths() {
    const { rows, processes, mappings, frames } = this.data;
    const rowPaths = new Int32Array(rows.length);
    /** @type {Map<number, number>} */
    const ofStack = new Map();
    let stack = 0;
    for (let row = 0; row < rows.length; row++) {
      if (rows.stackStep[row] > 0) ofStack.clear();
      stack += rows.stackStep[row];
      const program = processes[rows.process[row]].program;
      const touched = rows.mapping[row] === NONE ? NONE : mappings[rows.mapping[row]].touched;
      const key = program * (frames.length + 1) + touched;
      let path = ofStack.get(key);
      if (path === undefined) {
        path = this.paths.stack.push(stack) - 1;
        this.paths.program.push(program);
        this.paths.touched.push(touched);
        ofStack.set(key, path);
      }
      rowPaths[row] = path;
    }
    return rowPaths;
  }

  /** In a comparison, the mappings that read alike are one. */
  matchMappings() {
    const { rows, mappings } = this.data;
    const byFrame = new Map(mappings.map((mapping, number) => [mapping.touched, number]));
    rows.mapping = rows.mapping.map((mapping) => byFrame.get(mappings[mapping]?.touched) ?? NONE);
  }

  /**
   * @param {string} name
   * @param {number} kind
   */
  addFrame(name, kind) {
    const { frames, names } = this.data;
    frames.name.push(names.push(name) - 1);
    frames.file.push(names.push("") - 1);
    frames.line.push(0);
    frames.kind.push(kind);
    return frames.length++;
  }

  /** @param {number} name */
  shortName(name) {
    return (this.shortNames[name] ??= shortName(this.data.names[name]));
  }

  /** @param {number} frame */
  frameLabel(frame) {
    const { frames, names } = this.data;
    const isCode = frames.kind[frame] < FrameKind.MARKER;
    return isCode ? this.shortName(frames.name[frame]) : names[frames.name[frame]];
  }

  /**
   * "/src/mixer.c:41", or the module of code without lines.
   * @param {number} frame
   */
  source(frame) {
    const { frames, names } = this.data;
    return names[frames.file[frame]] + (frames.line[frame] > 0 ? `:${frames.line[frame]}` : "");
  }

  /** @param {number} cause */
  causeColour(cause) {
    return CAUSE_COLOURS[this.heading.causes[cause]?.name] ?? NO_CAUSE_COLOUR;
  }

  /**
   * What one of `rows` or `pageRows` adds to a column.
   * @param {Data["rows"] | Data["pageRows"]} rows
   * @param {number} row
   * @param {number} column
   */
  weightOf(rows, row, column) {
    if (column === this.heading.faultTime) return rows.faultNs[row];
    return rows.column[row] === column ? rows.weight[row] : 0;
  }
}
