// The tables. Each can be sorted, and its rows add up to its total.

const FIRST_ROWS = 10;
const MORE_ROWS = 40;

/**
 * @typedef {object} Figure A column of numbers.
 * @property {string} title
 * @property {(item: number) => number} valueOf
 * @property {(value: number, total: number) => string} format
 * @property {boolean} [isAside] There is no room for it on a phone.
 * @property {boolean} [overlaps] Its values cannot be added.
 * @property {boolean} [isMain] The rows are in its order, unless the user has chosen another.
 */

/**
 * @typedef {object} Table
 * @property {string} id
 * @property {string} title
 * @property {Sums} sums
 * @property {Figure[]} [figures]
 * @property {(item: number) => boolean} [isShown]
 * @property {(item: number) => string} labelOf
 * @property {FilterName} filter
 * @property {(item: number) => number} [filterValue]
 * @property {(cell: HTMLTableCellElement, item: number) => void} [addDetails]
 */

/** How many rows the user has asked for, by table. @type {Map<string, number>} */
const rowLimits = new Map();

/**
 * @param {Sums} sums
 * @param {number} column
 * @param {string} title
 * @param {Measure} measure
 * @returns {Figure}
 */
function amountFigure(sums, column, title, measure) {
  const unit = measure.isTime ? " (ms)" : "";
  return { title: title + unit, valueOf: (item) => sums.at(item, column), format: (value) => formatFigure(measure, value) };
}

/**
 * @param {Sums} sums
 * @param {string} title
 * @returns {Figure}
 */
function changeFigure(sums, title) {
  const column = shownColumn();
  return {
    title,
    valueOf: (item) => sums.at(item, column) - sums.at(item, column - 1),
    format: (value) => withSign(value, formatFigure(shownMeasure(), value)),
  };
}

/**
 * @param {Sums} sums
 * @returns {Figure[]}
 */
function usualFigures(sums) {
  const column = shownColumn();
  if (profile.heading.isComparison) {
    return [
      { ...changeFigure(sums, "change"), isMain: true },
      { ...amountFigure(sums, column - 1, "before", shownMeasure()), isAside: true },
      amountFigure(sums, column, "after", shownMeasure()),
    ];
  }
  const amounts = profile.heading.measures.map((measure, number) => {
    const title = measure.name.replace(/^(minor|major)-faults$|^fault-(time)$/, "$1$2");
    return { ...amountFigure(sums, number, title, measure), isMain: number === column, isAside: number !== column };
  });
  return [...amounts, { title: "share", valueOf: (item) => sums.at(item, column), format: formatShare }];
}

/**
 * @param {Sums} own
 * @param {Sums} inclusive
 * @returns {Figure[]}
 */
function functionFigures(own, inclusive) {
  if (profile.heading.isComparison) {
    return [...usualFigures(own), { ...changeFigure(inclusive, "with callees"), overlaps: true }];
  }
  const column = shownColumn();
  const share = (/** @type {number} */ value) => formatShare(value, selected.total.at(0, column));
  return [
    { ...amountFigure(own, column, "own", shownMeasure()), isMain: true },
    { title: "share", valueOf: (name) => own.at(name, column), format: share, isAside: true },
    { ...amountFigure(inclusive, column, "inclusive", shownMeasure()), overlaps: true, isAside: true },
    { title: "incl. share", valueOf: (name) => inclusive.at(name, column), format: share, overlaps: true },
  ];
}

/**
 * The column after the figures is that of the labels.
 * @param {Table} table
 * @param {Figure[]} figures
 */
function orderOf(table, figures) {
  if (view.sortTable === table.id && view.sortColumn <= figures.length) return { column: view.sortColumn, isUp: view.sortUp > 0 };
  return { column: figures.findIndex((figure) => figure.isMain), isUp: false };
}

/**
 * @param {Table} table
 * @param {Figure[]} figures
 */
function sortedItems(table, figures) {
  const { column, isUp } = orderOf(table, figures);
  const keyOf = figures[column]?.valueOf ?? ((item) => table.labelOf(item).toLowerCase());
  const entries = [];
  for (let item = 0; item < table.sums.items; item++) {
    if (table.isShown?.(item) ?? table.sums.isShown(item)) entries.push({ item, key: keyOf(item) });
  }
  entries.sort((one, other) => (isUp ? 1 : -1) * (Number(one.key > other.key) - Number(one.key < other.key)));
  return entries.map((entry) => entry.item);
}

/** @param {Figure} figure */
function classOf(figure) {
  return figure.isAside ? "number aside" : "number";
}

/**
 * @param {HTMLTableRowElement} row
 * @param {Table} table
 * @param {Figure[]} figures
 */
function fillTableHeading(row, table, figures) {
  const order = orderOf(table, figures);
  [...figures.map((figure) => figure.title), table.title].forEach((title, column) => {
    const cell = add(row, "th", "", figures[column] ? classOf(figures[column]) : "");
    const isUp = column === order.column ? !order.isUp : column === figures.length;
    const sort = () => changeView({ sortTable: table.id, sortColumn: column, sortUp: Number(isUp) });
    addButton(cell, `${table.id}-sort-${column}`, title, sort, "plain");
    if (column === order.column) cell.setAttribute("aria-sort", order.isUp ? "ascending" : "descending");
  });
}

/** @param {Table} table */
function drawTable(table) {
  const element = emptied(table.id);
  const figures = table.figures ?? usualFigures(table.sums);
  const items = sortedItems(table, figures);
  const limit = rowLimits.get(table.id) ?? FIRST_ROWS;
  const isChosen = (/** @type {number} */ item) => (table.filterValue?.(item) ?? item) === view[table.filter];
  const isZoomed = (/** @type {number} */ item) => table.id === "mappings" && item === view.strip;
  const shown = items.filter((item, rank) => rank < limit || isZoomed(item) || (!table.filterValue && isChosen(item)));
  const totals = figures.map((figure) => {
    let total = 0;
    for (let item = 0; item < table.sums.items && !figure.overlaps; item++) total += figure.valueOf(item);
    return total;
  });
  /** @type {(values: number[], isSum: boolean, className: string) => HTMLTableCellElement} */
  const addRow = (values, isSum, className) => {
    const row = add(element, "tr", "", className);
    figures.forEach((figure, column) => {
      add(row, "td", isSum && figure.overlaps ? "" : figure.format(values[column], totals[column]), classOf(figure));
    });
    return add(row, "td");
  };

  fillTableHeading(add(element, "tr"), table, figures);
  const rest = [...totals];
  for (const item of shown) {
    const values = figures.map((figure) => figure.valueOf(item));
    values.forEach((value, column) => (rest[column] -= value));
    const cell = addRow(values, false, isChosen(item) ? "item chosen" : "item");
    const choose = () => toggleFilter(table.filter, table.filterValue?.(item) ?? item);
    const button = addButton(cell, `${table.id}-${item}`, table.labelOf(item), choose, "plain");
    button.setAttribute("aria-pressed", String(isChosen(item)));
    table.addDetails?.(cell, item);
  }
  const hidden = items.length - shown.length;
  const showMore = () => {
    rowLimits.set(table.id, limit + MORE_ROWS);
    draw();
  };
  if (hidden > 0) {
    addButton(addRow(rest, true, "others"), `${table.id}-more`, `${hidden} others…`, showMore, "plain more");
  } else if (figures.some((figure, column) => !figure.overlaps && rest[column] !== 0)) {
    addRow(rest, true, "others").textContent = `others, with no ${shownMeasure().name}`;
  }
  if (element.childElementCount !== 2) addRow(totals, true, "total").textContent = "total";
}

function drawCodeTables() {
  const { names, frames } = profile.data;
  const { own, inclusive } = sumFunctions();
  drawTable({
    id: "functions",
    title: "function",
    sums: own,
    figures: functionFigures(own, inclusive),
    isShown: (name) => inclusive.isShown(name),
    labelOf: (name) => profile.shortName(name),
    filter: "function",
    addDetails: (cell, name) => (cell.title = names[name]),
  });
  drawTable({
    id: "lines",
    title: profile.heading.isComparison ? "function" : "line",
    sums: sourceLines.sum(),
    labelOf: (line) => sourceLines.label(line),
    filter: "function",
    filterValue: (line) => frames.name[sourceLines.frame(line)],
    addDetails: (cell, line) => (cell.title = profile.source(sourceLines.frame(line))),
  });
}

function drawTables() {
  const { processes, threads, mappings } = profile.data;
  drawCodeTables();
  drawTable({
    id: "mappings",
    title: "mapping",
    sums: selected.byMapping,
    labelOf: (mapping) => mappings[mapping].label,
    filter: "mapping",
    addDetails: addStrip,
  });
  drawTable({
    id: "causes",
    title: "cause",
    sums: selected.byCause,
    labelOf: (cause) => profile.heading.causes[cause].name,
    filter: "cause",
    addDetails: (cell, cause) => {
      const { name, label } = profile.heading.causes[cause];
      prependSwatch(cell, profile.causeColour(cause));
      // The quantiles are of the whole run.
      if (activeFilters().every((filter) => filter.name === "cause")) add(cell, "span", label.slice(name.length), "faint");
    },
  });
  if (profile.heading.isComparison) return;
  drawTable({
    id: "processes",
    title: "process",
    sums: selected.byProcess,
    labelOf: (process) => processes[process].label,
    filter: "process",
    addDetails: (cell, process) => add(cell, "div", processes[process].command, "faint command"),
  });
  drawTable({ id: "threads", title: "thread", sums: selected.byThread, labelOf: (thread) => threads[thread].label, filter: "thread" });
}
