// What the user has chosen. It lives in the URL, so that Back works and a link shows the same.

/** @typedef {ReturnType<typeof defaultView>} View */

/** @type {View} */
let view;

function defaultView() {
  return {
    measure: Math.max(0, profile.heading.faultTime),
    process: NONE,
    thread: NONE,
    mapping: NONE,
    cause: NONE,
    /** A name. */
    function: NONE,
    /** Time buckets. `to` is the one after the last. */
    from: 0,
    to: profile.bucketCount,
    bottomUp: 0,
    /** Without lines of its own, a program's libraries are most of what there is to see. */
    fold: Number(profile.hasOwnLines),
    touched: 1,
    before: 0,
    /** A frame by its path and its position there, which no switch of the flame graph changes. */
    zoomPath: NONE,
    zoomPosition: 0,
    search: "",
    /** The mapping whose strip shows only some of its pages. */
    strip: NONE,
    firstPage: 0,
    pages: 0,
    /** The table that is not in its usual order, the column, and whether the smallest comes first. */
    sortTable: "",
    sortColumn: 0,
    sortUp: 0,
  };
}

/** @returns {Record<string, number>} Each number in the URL must be below its limit. */
function viewLimits() {
  const { processes, threads, mappings, names } = profile.data;
  return {
    measure: profile.heading.measures.length,
    process: processes.length,
    thread: threads.length,
    mapping: mappings.length,
    strip: mappings.length,
    cause: profile.heading.causes.length,
    function: names.length,
    from: profile.bucketCount,
    to: profile.bucketCount,
    zoomPath: profile.paths.stack.length,
  };
}

/** What a link has that does not fit this profile is left out. */
function viewFromUrl() {
  /** @type {Record<string, number | string>} */
  const found = defaultView();
  const limits = viewLimits();
  for (const [name, text] of new URLSearchParams(location.hash.slice(1))) {
    const fits = /^\d+$/.test(text) && Number(text) < (limits[name] ?? Number.MAX_SAFE_INTEGER);
    if (typeof found[name] === "string") found[name] = text;
    else if (typeof found[name] === "number" && fits) found[name] = Number(text);
  }
  if (found.to <= found.from) found.to = profile.bucketCount;
  return /** @type {View} */ (found);
}

/**
 * @param {Partial<View>} changes
 * @param {"pushState" | "replaceState"} step The latter is for changes that Back need not undo one by one.
 */
function changeView(changes, step = "pushState") {
  view = { ...view, ...changes };
  /** @type {Record<string, number | string>} */
  const defaults = defaultView();
  const changed = Object.entries(view).filter(([name, value]) => value !== defaults[name]);
  const hash = new URLSearchParams(changed.map(([name, value]) => [name, String(value)])).toString();
  if (hash !== location.hash.slice(1)) history[step](null, "", `#${hash}`);
  draw();
}

/** @typedef {"process" | "thread" | "mapping" | "cause" | "function"} FilterName */

/**
 * @param {FilterName} name
 * @param {number} value
 */
function toggleFilter(name, value) {
  changeView({ [name]: view[name] === value ? NONE : value });
}

function hasTimeFilter() {
  return view.from > 0 || view.to < profile.bucketCount;
}

function shownMeasure() {
  return profile.heading.measures[view.measure];
}

/** In a comparison this is the later profile's, and the earlier one's comes before it. */
function shownColumn() {
  return profile.heading.isComparison ? 2 * view.measure + 1 : view.measure;
}
