// The shown measure over the whole run: for all threads, and for those with most. A drag selects a time range.

const MOST_LANES = 6;
const NARROWEST_BAR = 2;

/**
 * @typedef {object} Lane
 * @property {string} label
 * @property {number} thread
 * @property {Float64Array} weights By bar, and then by cause. The last cause is none.
 */

function causeSlots() {
  return profile.heading.causes.length + 1;
}

/** By row, the shown measure. It is zero for those that a filter leaves out, but for the two that this panel sets. */
function timelineWeights() {
  const { rows } = profile.data;
  const { misses } = selected;
  const column = shownColumn();
  const weights = new Float64Array(rows.length);
  for (let row = 0; row < weights.length; row++) {
    if (!(misses[row] & ~(Miss.TIME | Miss.THREAD))) weights[row] = profile.weightOf(rows, row, column);
  }
  return weights;
}

/**
 * Those with most, and the chosen one.
 * @param {Float64Array} rowWeights
 */
function threadsWithLanes(rowWeights) {
  const { rows: all, threads } = profile.data;
  const weights = new Float64Array(threads.length);
  for (let row = 0; row < all.length; row++) weights[all.thread[row]] += rowWeights[row];
  const busy = [...weights.keys()].filter((thread) => weights[thread] > 0);
  const shown = busy.sort((one, other) => weights[other] - weights[one]).slice(0, MOST_LANES);
  if (view.thread !== NONE && !shown.includes(view.thread)) shown.push(view.thread);
  return { shown, others: busy.filter((thread) => !shown.includes(thread)).length };
}

/**
 * The first is the sum of the others.
 * @param {number} barBuckets
 * @returns {Lane[]}
 */
function sumLanes(barBuckets) {
  const { rows: all, threads } = profile.data;
  const rowWeights = timelineWeights();
  const { shown, others } = threadsWithLanes(rowWeights);
  const slots = causeSlots();
  const size = Math.ceil(profile.bucketCount / barBuckets) * slots;
  /** @type {(label: string, thread: number) => Lane} */
  const lane = (label, thread) => ({ label, thread, weights: new Float64Array(size) });
  const sum = lane("All threads", NONE);
  const rest = lane(`${others} other threads`, NONE);
  const own = new Map(shown.map((thread) => [thread, lane(threads[thread].label, thread)]));
  const weightsByThread = threads.map((_, thread) => (own.get(thread) ?? rest).weights);
  for (let row = 0; row < all.length; row++) {
    const slot = Math.floor(all.bucket[row] / barBuckets) * slots + (all.cause[row] === NONE ? slots - 1 : all.cause[row]);
    sum.weights[slot] += rowWeights[row];
    weightsByThread[all.thread[row]][slot] += rowWeights[row];
  }
  if (threads.length === 1) return [{ ...sum, label: threads[0].label }];
  return [sum, ...own.values(), ...(others > 0 ? [rest] : [])];
}

/** @param {Lane} lane */
function peakOf(lane) {
  const slots = causeSlots();
  let peak = 0;
  for (let start = 0; start < lane.weights.length; start += slots) {
    peak = Math.max(peak, lane.weights.subarray(start, start + slots).reduce((sum, weight) => sum + weight));
  }
  return peak;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Lane} lane
 * @param {number} peak
 * @param {number} barWidth
 */
function paintLane(canvas, lane, peak, barWidth) {
  const height = canvas.clientHeight;
  const context = contextOf(canvas, canvas.clientWidth, height);
  const slots = causeSlots();
  for (let bar = 0; bar * slots < lane.weights.length; bar++) {
    const left = Math.round(bar * barWidth);
    const width = Math.max(1, Math.round((bar + 1) * barWidth) - left);
    let top = height;
    for (let cause = 0; cause < slots; cause++) {
      const weight = lane.weights[bar * slots + cause];
      if (weight === 0) continue;
      const tall = Math.max((weight / peak) * height, top === height ? 1 : 0);
      top -= tall;
      context.fillStyle = profile.causeColour(cause);
      context.fillRect(left, top, width, tall);
    }
  }
}

/** @param {Lane} sum */
function drawCauseLegend(sum) {
  const legend = emptied("cause-legend");
  const slots = causeSlots();
  profile.heading.causes.forEach(({ name }, cause) => {
    if (!sum.weights.some((weight, slot) => weight > 0 && slot % slots === cause)) return;
    const button = addButton(legend, `legend-${cause}`, name, () => toggleFilter("cause", cause), "plain");
    prependSwatch(button, profile.causeColour(cause));
  });
}

/**
 * @param {number} from
 * @param {number} to
 */
function drawRange(from, to) {
  const share = (/** @type {number} */ bucket) => Math.min(1, (bucket * profile.data.bucketNs) / profile.durationNs);
  const range = byId("range");
  range.hidden = from === 0 && to >= profile.bucketCount;
  range.style.left = `${100 * share(from)}%`;
  range.style.width = `${100 * (share(to) - share(from))}%`;
  inputById("from").value = String(Number(((share(from) * profile.durationNs) / 1e9).toPrecision(4)));
  inputById("to").value = String(Number(((share(to) * profile.durationNs) / 1e9).toPrecision(4)));
}

function drawTimeline() {
  const { bucketNs } = profile.data;
  const bucketWidth = (byId("plot").clientWidth * bucketNs) / profile.durationNs;
  const barBuckets = Math.ceil(NARROWEST_BAR / (bucketWidth || 1));
  const lanes = sumLanes(barBuckets);
  const names = emptied("lane-names");
  const plots = emptied("lanes");
  for (const { label, thread } of lanes) {
    const choose = () => toggleFilter("thread", thread);
    const name = thread === NONE ? add(names, "span", label) : addButton(names, `lane-${thread}`, label, choose, "plain");
    name.title = label;
    if (thread !== NONE) name.setAttribute("aria-pressed", String(thread === view.thread));
  }
  const canvases = lanes.map(() => add(plots, "canvas"));
  const [peak, ...threadPeaks] = lanes.map(peakOf);
  lanes.forEach((lane, number) => {
    paintLane(canvases[number], lane, number === 0 ? peak : Math.max(...threadPeaks), bucketWidth * barBuckets);
  });
  fillAxis(byId("time-axis"), (share) => formatDuration(share * profile.durationNs));
  const tallest = `${formatAmount(shownMeasure(), peak)} ${shownMeasure().name} in ${formatDuration(barBuckets * bucketNs)}`;
  byId("timeline-note").textContent = peak > 0 ? `The tallest bar is ${tallest}.` : "";
  drawCauseLegend(lanes[0]);
  drawRange(view.from, view.to);
}

/**
 * The whole buckets that cover the time between two moments.
 * @param {number[]} nanoseconds
 */
function bucketsBetween(nanoseconds) {
  const buckets = nanoseconds.map((time) => Math.max(0, time) / profile.data.bucketNs);
  const from = Math.min(Math.floor(Math.min(...buckets)), profile.bucketCount - 1);
  const to = Math.min(Math.max(Math.ceil(Math.max(...buckets)), from + 1), profile.bucketCount);
  return { from, to };
}

function listenToTimeline() {
  const plot = byId("plot");
  const timeAt = (/** @type {PointerEvent} */ event) => shareAcross(plot, event) * profile.durationNs;
  /** @type {number | null} */
  let began = null;
  plot.onpointerdown = (event) => {
    if (event.button !== 0) return;
    began = timeAt(event);
    plot.setPointerCapture(event.pointerId);
  };
  plot.onpointermove = (event) => {
    if (began === null) return;
    const { from, to } = bucketsBetween([began, timeAt(event)]);
    drawRange(from, to);
  };
  plot.onpointerup = (event) => {
    if (began !== null) changeView(bucketsBetween([began, timeAt(event)]));
    began = null;
  };
  plot.onpointercancel = () => {
    began = null;
    drawRange(view.from, view.to);
  };
  // The other end stays as it is, since its field has it rounded.
  const { bucketNs } = profile.data;
  const typed = (/** @type {string} */ id) => inputById(id).valueAsNumber * 1e9;
  byId("from").onchange = () => changeView(bucketsBetween([typed("from") || 0, view.to * bucketNs]));
  byId("to").onchange = () => changeView(bucketsBetween([view.from * bucketNs, typed("to") || profile.durationNs]));
}
