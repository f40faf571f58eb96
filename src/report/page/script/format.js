// Numbers and names as people read them.

const COUNTS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const MILLISECONDS = new Intl.NumberFormat("en-US", { minimumFractionDigits: 3, maximumFractionDigits: 3 });
const LONGEST_SHORT_NAME = 160;

/** @param {number} nanoseconds */
function formatDuration(nanoseconds) {
  const step = Math.min(3, Math.floor(Math.log10(Math.abs(nanoseconds) || 1) / 3));
  const amount = Number((nanoseconds / 1000 ** step).toPrecision(3));
  return nanoseconds === 0 ? "0" : `${amount} ${["ns", "µs", "ms", "s"][step]}`;
}

/** @param {number} bytes */
function formatBytes(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${Number((bytes / 1024 ** step).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
function formatShare(part, whole) {
  return `${((100 * part) / (whole || 1)).toFixed(1)}%`;
}

/**
 * For a table, whose heading has the unit.
 * @param {Measure} measure
 * @param {number} weight
 */
function formatFigure(measure, weight) {
  return measure.isTime ? MILLISECONDS.format(weight / 1e6) : COUNTS.format(weight);
}

/**
 * @param {Measure} measure
 * @param {number} weight
 */
function formatAmount(measure, weight) {
  return measure.isTime ? formatDuration(weight) : COUNTS.format(weight);
}

/**
 * @param {number} change
 * @param {string} text
 */
function withSign(change, text) {
  return change > 0 ? `+${text}` : text;
}

/**
 * A C++ name without its return type, template arguments, parameters and qualifiers.
 * @param {string} name
 */
function withoutArguments(name) {
  // Generated code has a path in its name.
  if (name.includes(":/")) return name;
  // These may hold spaces and lone brackets, so they are set aside meanwhile.
  /** @type {string[]} */
  const kept = [];
  const operator = /\boperator(\(\)|\[\]| (new|delete)(\[\])?|<=>|<<=?|>>=?|->\*?|[-+*/%^&|~!=<>,]{1,2}| [\w: *&]+)|->|\{[^{}]*\}/g;
  let short = name.replace(operator, (found) => `\uE000${kept.push(found) - 1}\uE000`);
  short = short.replaceAll("(anonymous namespace)::", "");
  // Rust's trait methods have names of another form.
  if (!/^[\w\uE000].*(::|[\w\uE000>]\()/.test(short)) return name;
  let before;
  do {
    before = short;
    short = short.replace(/(::)?<[^<>]*>|\([^()]*\)( const| volatile| &&?)*| ?\[[^[\]]*\]/g, "");
  } while (short !== before);
  const lastWord = short.trim().split(" ").at(-1) ?? "";
  return lastWord.replace(/\uE000(\d+)\uE000/g, (_, index) => kept[index]) || name;
}

/** @param {string} name */
function shortName(name) {
  const short = withoutArguments(name);
  return short.length > LONGEST_SHORT_NAME ? `${short.slice(0, LONGEST_SHORT_NAME)}…` : short;
}
