// The top of the page: what ran, the advice, the measures and the active filters.

/**
 * @param {Element} list
 * @param {string[]} lines
 */
function addItem(list, lines) {
  const item = add(list, "li");
  return lines.map((line) => add(item, "p", line));
}

/** The parts that no filter changes. */
function fillHeading() {
  const { title, facts, cost, caveats, advice, slowest, faultTime } = profile.heading;
  document.title = title;
  byId("title").textContent = title;
  for (const [label, text] of facts.filter(([, text]) => text !== "")) {
    const fact = add(byId("facts"), "div");
    add(fact, "dt", label);
    add(fact, "dd", text);
  }
  byId("cost").textContent = cost;
  for (const caveat of caveats) add(byId("caveats"), "li", caveat);
  advice.forEach(({ lines, cause }, number) => {
    const [firstLine] = addItem(byId("advice"), lines);
    addButton(firstLine, `advice-${number}`, "Show", () => changeView({ ...defaultView(), measure: faultTime, cause }));
  });
  for (const lines of slowest) addItem(byId("slowest"), lines);
  byId("advice-section").hidden = advice.length === 0;
  byId("slowest-section").hidden = slowest.length === 0;
}

/** @param {number} number */
function measureTotal(number) {
  const measure = profile.heading.measures[number];
  if (!profile.heading.isComparison) return formatAmount(measure, selected.total.at(0, number));
  return describeChange(measure, selected.total.at(0, 2 * number), selected.total.at(0, 2 * number + 1));
}

/**
 * @param {Measure} measure
 * @param {number} before
 * @param {number} after
 */
function describeChange(measure, before, after) {
  const growth = before > 0 ? ` (${withSign(after - before, formatShare(after - before, before))})` : "";
  return `${formatAmount(measure, before)} → ${formatAmount(measure, after)}${growth}`;
}

function drawMeasures() {
  const group = emptied("measures");
  profile.heading.measures.forEach((measure, number) => {
    const button = addButton(group, `measure-${number}`, "", () => changeView({ measure: number }));
    button.setAttribute("aria-pressed", String(number === view.measure));
    add(button, "b", measureTotal(number));
    add(button, "span", measure.name);
  });
}

/** @returns {{ name: string, label: string, removal: Partial<View> }[]} */
function activeFilters() {
  const { processes, threads, mappings, bucketNs } = profile.data;
  const labels = {
    process: processes[view.process]?.label,
    thread: threads[view.thread]?.label,
    mapping: mappings[view.mapping]?.label,
    cause: profile.heading.causes[view.cause]?.name,
    function: view.function === NONE ? undefined : profile.shortName(view.function),
  };
  const filters = [];
  for (const [name, label] of Object.entries(labels)) {
    if (label !== undefined) filters.push({ name, label, removal: { [name]: NONE } });
  }
  if (hasTimeFilter()) {
    const label = `${formatDuration(view.from * bucketNs)} to ${formatDuration(Math.min(view.to * bucketNs, profile.durationNs))}`;
    filters.push({ name: "time", label, removal: { from: 0, to: profile.bucketCount } });
  }
  return filters;
}

function drawFilters() {
  const group = emptied("filters");
  for (const { name, label, removal } of activeFilters()) {
    const button = addButton(group, `filter-${name}`, "", () => changeView(removal));
    button.setAttribute("aria-label", `Remove the filter ${name}: ${label}`);
    add(button, "span", `${name}: ${label}`);
    add(button, "span", "×");
  }
  if (group.childElementCount === 0) add(group, "span", "Click a row or drag over time to filter.", "faint aside");
}

/** Empty unless the view is. */
function whyEmpty() {
  if (selected.total.isShown(0)) return "";
  const rows = profile.data.rows;
  const name = shownMeasure().name;
  const blockers = new Set();
  for (let row = 0; row < rows.length; row++) {
    if (profile.weightOf(rows, row, shownColumn()) > 0) blockers.add(selected.misses[row]);
  }
  if (blockers.size === 0) return `This profile has no ${name}. Choose another measure.`;
  const culprits = Object.entries(Miss).filter(([, bit]) => blockers.has(bit));
  const names = culprits.map(([filter]) => filter.toLowerCase()).join(" or ");
  return `The filters leave no ${name}. Remove ${names ? `the one on ${names}` : "some of them"}, or choose another measure.`;
}

function drawHeading() {
  drawMeasures();
  drawFilters();
  byId("empty").textContent = whyEmpty();
}
