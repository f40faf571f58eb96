// Opens the profile, and draws every panel whenever the view changes.

function hasTimeline() {
  return profile.heading.durationNs > 0;
}

function draw() {
  const focused = document.activeElement;
  const focusedTop = focused?.getBoundingClientRect().top ?? 0;
  const wasInSection = focused?.closest("section");
  selected = new Selected();
  drawHeading();
  drawTables();
  if (hasTimeline()) drawTimeline();
  drawFlame();
  paintStrips();
  // The user keeps their place: the button that they pressed has the focus, and has not moved on the screen.
  const successor = focused?.id ? document.getElementById(focused.id) : null;
  if (successor && successor !== focused) {
    successor.focus({ preventScroll: true });
    if (wasInSection) scrollBy(0, successor.getBoundingClientRect().top - focusedTop);
  } else if (focused?.id && (!successor || successor.matches(":disabled"))) {
    nextBest(focused.id)?.focus({ preventScroll: true });
  }
}

/**
 * What takes the focus from a button that is gone or disabled.
 * @param {string} id
 */
function nextBest(id) {
  if (id.startsWith("strip-")) return byId(id.replace(/\w+$/, "in"));
  if (id.endsWith("-more")) return [...byId(id.replace("-more", "")).querySelectorAll("button")].at(-1);
  return byId(["keep-function", "reset-zoom"].includes(id) ? "flame" : `measure-${view.measure}`);
}

function hideWhatTheProfileLacks() {
  const { isComparison } = profile.heading;
  const hasFaults = profile.data.mappings.length > 0;
  byId("timeline-section").hidden = !hasTimeline();
  byId("mappings-section").hidden = !hasFaults;
  byId("causes-section").hidden = !hasFaults;
  byId("processes-section").hidden = isComparison;
  byId("threads-section").hidden = isComparison;
  byId("before-label").hidden = !isComparison;
  if (isComparison) byId("lines-title").textContent = "The program's own functions, with the libraries that they call";
}

function showUrl() {
  view = viewFromUrl();
  draw();
}

async function openProfile() {
  profile = new Profile(await readData());
  sourceLines = new SourceLines();
  fillHeading();
  fillFrameLegend();
  hideWhatTheProfileLacks();
  listenToTimeline();
  listenToFlame();
  document.querySelector("main")?.removeAttribute("hidden");
  showUrl();
  byId("loading").remove();
  addEventListener("popstate", showUrl);
  // A phone's keyboard and address bar change only the height.
  let drawnWidth = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth === drawnWidth) return paintFlame();
    drawnWidth = innerWidth;
    return draw();
  });
}

openProfile().catch((error) => {
  byId("loading").textContent = `This profile cannot be shown: ${error}`;
  throw error;
});
