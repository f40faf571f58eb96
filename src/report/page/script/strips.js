// For each mapping, a strip of the pages that faulted, coloured by cause. It zooms to single pages.

const STRIP_HEIGHT = 18;
const CHUNK_CELLS = 64;
const FEWEST_CELLS = 16;
const ZOOM_STEP = 8;
/** So that a strip is the same on any screen. */
const MOST_BARS = 512;

/** The strips that have elements, and wait for their sizes. @type {Strip[]} */
let unpaintedStrips = [];

class Strip {
  /** @param {number} number That of its mapping. */
  constructor(number) {
    this.number = number;
    this.mapping = profile.data.mappings[number];
    const { pages, cellPages } = this.mapping;
    const isZoomed = view.strip === number && view.pages > 0 && view.firstPage < pages;
    this.firstPage = isZoomed ? view.firstPage : 0;
    this.pages = isZoomed ? Math.min(view.pages, pages - view.firstPage) : pages;
    this.barPages = cellPages * Math.ceil(this.pages / cellPages / MOST_BARS);
    this.bars = Math.ceil(this.pages / this.barPages);
    this.slots = profile.heading.causes.length;
    /** By bar, and then by cause. */
    this.weights = new Float64Array(this.bars * this.slots);
    /** The filters that its rows lack the detail for. @type {Set<string>} */
    this.ignored = new Set();
    /** By bar. */
    this.barWeights = new Float64Array(this.bars);
    this.hasRows = false;
    this.canvas = document.createElement("canvas");
    const rows = profile.data.pageRows;
    for (let row = rows.mapping.indexOf(number); rows.mapping[row] === number; row++) {
      const weight = profile.weightOf(rows, row, shownColumn());
      if (weight > 0 && this.passes(row)) this.addRow(row, weight);
    }
  }

  /**
   * @param {FilterName} filter
   * @param {number} value
   * @param {boolean} isWanted
   */
  passesFilter(filter, value, isWanted) {
    if (view[filter] !== NONE && value === NONE) this.ignored.add(filter);
    return view[filter] === NONE || value === NONE || isWanted;
  }

  /** @param {number} row */
  passes(row) {
    const { pageRows: rows, bucketNs } = profile.data;
    const startNs = rows.bucket[row] * this.mapping.bucketNs;
    return (
      startNs < view.to * bucketNs &&
      startNs + this.mapping.bucketNs > view.from * bucketNs &&
      this.passesFilter("cause", rows.cause[row], rows.cause[row] === view.cause) &&
      this.passesFilter("process", rows.process[row], rows.process[row] === view.process) &&
      this.passesFilter("thread", rows.thread[row], rows.thread[row] === view.thread) &&
      this.passesFilter("function", rows.stack[row], selected.hasFunction?.[rows.stack[row]] === 1)
    );
  }

  /**
   * A row's weight is shared out evenly among its cells.
   * @param {number} row
   * @param {number} weight
   */
  addRow(row, weight) {
    const rows = profile.data.pageRows;
    const cells = [];
    for (let cell = 0; cell < CHUNK_CELLS; cell++) {
      if (((cell < 32 ? rows.lowCells[row] : rows.highCells[row]) >> cell % 32) & 1) cells.push(cell);
    }
    for (const cell of cells) {
      const page = (rows.chunk[row] * CHUNK_CELLS + cell) * this.mapping.cellPages - this.firstPage;
      if (page < 0 || page >= this.pages) continue;
      const bar = Math.floor(page / this.barPages);
      this.weights[bar * this.slots + rows.cause[row]] += weight / cells.length;
      this.barWeights[bar] += weight / cells.length;
    }
    this.hasRows = true;
  }

  /** @param {number} bar */
  causesAt(bar) {
    return this.weights.subarray(bar * this.slots, (bar + 1) * this.slots);
  }

  /** @param {number} stripWidth */
  paint(stripWidth) {
    const context = contextOf(this.canvas, stripWidth, STRIP_HEIGHT);
    const weights = this.barWeights;
    const peak = Math.max(...weights);
    const barWidth = (stripWidth * this.barPages) / this.pages;
    weights.forEach((weight, bar) => {
      if (weight === 0) return;
      const left = Math.floor(bar * barWidth);
      const width = Math.max(1, Math.floor((bar + 1) * barWidth) - left - Number(barWidth > 8));
      context.globalAlpha = 0.45 + 0.55 * Math.sqrt(weight / peak);
      let top = STRIP_HEIGHT;
      this.causesAt(bar).forEach((part, cause) => {
        if (part === 0) return;
        const height = (STRIP_HEIGHT * part) / weight;
        top -= height;
        context.fillStyle = profile.causeColour(cause);
        context.fillRect(left, top, width, height);
      });
    });
  }

  /** @param {number} page */
  offsetLabel(page) {
    const bytes = Math.round(page) * profile.heading.pageBytes;
    return this.pages < this.mapping.pages ? `0x${bytes.toString(16)}` : formatBytes(bytes);
  }

  /** @param {number} share */
  describeAt(share) {
    const bar = Math.min(this.bars - 1, Math.floor((share * this.pages) / this.barPages));
    const page = this.firstPage + bar * this.barPages;
    const place = this.barPages === 1 ? `Page ${page}` : `Pages ${page} to ${page + this.barPages - 1}`;
    return `${place}: about ${formatAmount(shownMeasure(), this.barWeights[bar])} ${shownMeasure().name}.`;
  }

  note() {
    const { isFromTop, cellPages, bucketNs } = this.mapping;
    if (!this.hasRows) return "The pages of these faults were not kept.";
    const notes = [];
    if (isFromTop) notes.push("From the top of the stack.");
    if (cellPages > 1) notes.push(`It is kept in steps of ${cellPages} pages.`);
    const ignored = [...this.ignored].join(" and ");
    if (ignored) notes.push(`Its pages were too many to keep by ${ignored}, so that filter is not applied.`);
    if (hasTimeFilter() && bucketNs > profile.data.bucketNs) notes.push(`Its times are in steps of ${formatDuration(bucketNs)}.`);
    return notes.join(" ");
  }

  /**
   * @param {number} share Where the middle is to be, across what it shows now.
   * @param {number} factor
   */
  zoom(share, factor) {
    const { pages: all, cellPages } = this.mapping;
    const pages = Math.max(FEWEST_CELLS, Math.ceil(this.pages / factor / cellPages)) * cellPages;
    if (pages >= all) return changeView({ strip: NONE, firstPage: 0, pages: 0 });
    const start = Math.min(Math.max(0, this.firstPage + share * this.pages - pages / 2), all - pages);
    return changeView({ strip: this.number, firstPage: Math.ceil(start / cellPages) * cellPages, pages });
  }

  /** How far across it the heaviest bar is. */
  busiestShare() {
    const weights = this.barWeights;
    return ((weights.indexOf(Math.max(...weights)) + 0.5) * this.barPages) / this.pages;
  }

  /** @param {Element} parent */
  addButtons(parent) {
    const isZoomed = this.pages < this.mapping.pages;
    const buttons = [
      { id: "left", text: "←", label: "Move left", share: 0, factor: 1, isShown: isZoomed },
      { id: "right", text: "→", label: "Move right", share: 1, factor: 1, isShown: isZoomed },
      { id: "out", text: "−", label: "Zoom out", share: 0.5, factor: 1 / ZOOM_STEP, isShown: isZoomed },
      { id: "in", text: "+", label: "Zoom in", share: this.busiestShare(), factor: ZOOM_STEP, isShown: true },
    ];
    for (const { id, text, label, share, factor } of buttons.filter((button) => button.isShown)) {
      addButton(parent, `strip-${this.number}-${id}`, text, () => this.zoom(share, factor)).setAttribute("aria-label", label);
    }
  }
}

/**
 * Adds a row below that of the cell.
 * @param {HTMLTableCellElement} labelCell
 * @param {number} mapping
 */
function addStrip(labelCell, mapping) {
  if (profile.data.mappings[mapping].pages === 0) return;
  const strip = new Strip(mapping);
  const cell = add(add(byId("mappings"), "tr", "", "strip"), "td");
  cell.colSpan = labelCell.cellIndex + 1;
  const bar = add(cell, "div", "", "bar");
  const plot = add(bar, "div");
  plot.append(strip.canvas);
  strip.canvas.id = `strip-${mapping}`;
  fillAxis(add(plot, "div", "", "axis"), (share) => strip.offsetLabel(strip.firstPage + share * strip.pages));
  strip.addButtons(bar);
  const note = add(cell, "p", "", "faint");
  // Without a mouse there is no hovering, so a strip that is zoomed in on names its busiest place.
  const reading = add(note, "span", view.strip === mapping ? `${strip.describeAt(strip.busiestShare())} ` : "");
  reading.id = `strip-${mapping}-reading`;
  add(note, "span", strip.note());
  strip.canvas.onmousemove = (event) => {
    strip.canvas.title = strip.describeAt(shareAcross(strip.canvas, event));
    if (view.strip === mapping) reading.textContent = `${strip.canvas.title} `;
  };
  strip.canvas.onclick = (event) => strip.zoom(shareAcross(strip.canvas, event), ZOOM_STEP);
  unpaintedStrips.push(strip);
}

/** All widths are read first, as each reading after a change lays the page out again. */
function paintStrips() {
  const widths = unpaintedStrips.map((strip) => strip.canvas.clientWidth);
  unpaintedStrips.forEach((strip, number) => strip.paint(widths[number]));
  unpaintedStrips = [];
}
