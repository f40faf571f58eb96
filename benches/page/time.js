// Usage: node time.js PAGE     Prints for each browser the median milliseconds to open it, and of its slowest kind of change.
import { BROWSERS, launch, open } from "../../c-tests/page/browser.js";

const median = (times) => times.sort((one, other) => one - other)[times.length >> 1];

/** It runs in the page. Each time includes the layout. */
function timeChanges() {
  const changes = [
    { thread: profile.data.rows.thread.at(-1) },
    { from: 1, to: profile.bucketCount - 1 },
    { cause: profile.heading.advice[0]?.cause ?? 1 },
    { function: profile.data.frames.name[profile.data.stacks.blamed.at(-1)] },
    { measure: 0 },
    { bottomUp: 1 },
  ];
  return changes.map((change) =>
    [1, 2, 3, 4, 5].map(() => {
      changeView(defaultView(), "replaceState");
      const began = performance.now();
      changeView(change, "replaceState");
      document.body.getBoundingClientRect();
      return performance.now() - began;
    }),
  );
}

for (const name of BROWSERS) {
  const browser = await launch(name);
  const openings = [];
  let page;
  for (let round = 0; round < 5; round++) {
    await page?.close();
    page = await open(browser, `file://${process.argv[2]}`);
    openings.push(await page.evaluate(() => performance.now()));
  }
  console.log(name, median(openings), Math.max(...(await page.evaluate(timeChanges)).map(median)));
  await browser.close();
}
