// The JSON that the page holds. Numbers refer to places in its lists, and -1 is none.

/** One list for each column. */
type Columns<Name extends string> = { length: number } & Record<Name, number[]>;

interface Measure {
  name: string;
  /** Its weights are nanoseconds. Otherwise they are events. */
  isTime: boolean;
}

interface Heading {
  title: string;
  /** Each measure then has two columns: before, and after. */
  isComparison: boolean;
  facts: [label: string, text: string][];
  cost: string;
  caveats: string[];
  advice: { lines: string[]; cause: number }[];
  slowest: string[][];
  measures: Measure[];
  /** The column that each row's `faultNs` adds to. */
  faultTime: number;
  causes: { name: string; label: string }[];
  durationNs: number;
  pageBytes: number;
}

interface Mapping {
  label: string;
  /** The frame that ends the stacks which touched it. */
  touched: number;
  /** Its size. 0 if it has no strip. */
  pages: number;
  isFromTop: boolean;
  /** The units of its `pageRows`. */
  cellPages: number;
  bucketNs: number;
}

interface Data {
  heading: Heading;
  names: string[];
  frames: Columns<"name" | "file" | "line" | "kind">;
  /** Each stack has some outer frames of the one before, and then the next few of `furtherFrames`. */
  stacks: Columns<"shared" | "further" | "blamed" | "callee" | "inKernel">;
  furtherFrames: number[];
  processes: { label: string; command: string; program: number }[];
  threads: { label: string }[];
  mappings: Mapping[];
  bucketNs: number;
  /** A row's stack is `stackStep` after that of the row before. */
  rows: Columns<"stackStep" | "column" | "cause" | "process" | "thread" | "mapping" | "bucket" | "weight" | "faultNs">;
  /** Each has 64 cells, one bit each. A process, a thread or a stack of -1 was not kept. */
  pageRows: Columns<
    | "mapping" | "column" | "cause" | "process" | "thread" | "stack" | "bucket"
    | "chunk" | "lowCells" | "highCells" | "weight" | "faultNs"
  >;
}
