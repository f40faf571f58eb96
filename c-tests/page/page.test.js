// Uses the page as a person would, and checks its figures against the text report's. `run` makes the profiles.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, before, describe, test } from "node:test";
import { BROWSERS, launch, open } from "./browser.js";

const HOSTILE = '"<img src=x onerror=alert(1)></script>&amp;"';
const url = (name) => `file://${process.cwd()}/${name}`;

/** The rows of one table of the text report, as [minor, major, ms] by label. */
function textTable(title, ...filters) {
  execFileSync("perfcore", ["report", "after.pb.gz", "-o", "filtered.full.txt", ...filters]);
  const tables = readFileSync("filtered.full.txt", "utf8").split("\n\n");
  const lines = tables.find((table) => table.split("\n")[0].endsWith(`ms  ${title}`)).trim().split("\n").slice(1);
  const rows = lines.map((line) => line.match(/^ *(\d+) +(\d+) +([\d.]+) {2}(.*)$/));
  return new Map(rows.map(([, minor, major, time, label]) => [label, [minor, major, time].map(Number)]));
}

const text = (page, selector) => page.$eval(selector, (element) => element.textContent);

function rowsOf(page, table, kind = "item") {
  return page.$$eval(`#${table} tr.${kind}`, (rows) =>
    rows.map((row) => ({
      id: row.querySelector("button")?.id,
      label: (row.querySelector("button") ?? row.lastChild).textContent,
      figures: [...row.querySelectorAll(".number")].map((cell) => parseFloat(cell.textContent.replaceAll(",", ""))),
    })),
  );
}

async function rowWith(page, table, part) {
  const rows = await rowsOf(page, table);
  return rows.find((row) => row.label.includes(part)) ?? assert.fail(`no ${part} in ${JSON.stringify(rows)}`);
}

/** In the middle of the window, the bar at the top cannot cover it. */
async function boxOf(page, selector) {
  await page.$eval(selector, (element) => element.scrollIntoView({ block: "center" }));
  return (await page.$(selector)).boundingBox();
}

async function click(page, selector) {
  await boxOf(page, selector);
  await page.click(selector);
}

async function showAll(page, table) {
  while (await page.$(`#${table}-more`)) await click(page, `#${table}-more`);
}

const choose = async (page, table, part) => click(page, `#${(await rowWith(page, table, part)).id}`);
const MINOR = "#measure-0";

async function checkAgainstText(page, table, title, ...filters) {
  const expected = textTable(title, ...filters);
  const rows = (await rowsOf(page, table)).filter((row) => expected.has(row.label));
  assert.ok(rows.length > 0);
  for (const { label, figures } of rows) {
    const [minor, major, time] = expected.get(label);
    assert.deepEqual(figures.slice(0, 2), [minor, major], label);
    assert.ok(Math.abs(figures[2] - time) < 0.0011, label);
  }
  const minorFaults = [...expected.values()].reduce((sum, [minor]) => sum + minor, 0);
  assert.equal(await text(page, `${MINOR} b`), minorFaults.toLocaleString("en-US"));
}

/** The labels of the flame graph, row by row. */
const flameRows = (page) => page.evaluate(() => flame.tree.rows.map((row) => row.map(nodeLabel)));

async function clickFrame(page, label) {
  const box = await boxOf(page, "#flame");
  const { x, y } = await page.evaluate((wanted) => {
    const node = flame.tree.rows.flat().find((each) => nodeLabel(each) === wanted);
    const { left, width } = extentOf(node, flame.tree.zoomed);
    return { x: (left + width / 2) * byId("flame").clientWidth, y: (node.depth + 0.5) * ROW_HEIGHT - byId("flame").scrollTop };
  }, label);
  await page.mouse.click(box.x + x, box.y + y);
}

/** The first and the last column of a canvas that have paint, from 0 to 1. */
function paintedExtent(page, selector) {
  return page.$eval(selector, (canvas) => {
    const pixels = canvas.getContext("2d").getImageData(0, canvas.height - 1, canvas.width, 1).data;
    const painted = [...Array(canvas.width).keys()].filter((column) => pixels[4 * column + 3] > 0);
    return [painted[0] / canvas.width, (painted.at(-1) + 1) / canvas.width];
  });
}

for (const name of BROWSERS) {
  describe(name, () => {
    let browser;
    before(async () => (browser = await launch(name)));
    after(() => browser?.close());

    function onPage(title, body, file = "after.html", viewport = undefined) {
      test(title, async (context) => {
        await using page = await open(browser, url(file), viewport);
        const problems = [];
        page.on("pageerror", (error) => problems.push(error));
        page.on("dialog", (dialog) => problems.push(dialog.message()) && dialog.dismiss());
        await body(page, context);
        assert.deepEqual(problems, []);
      });
    }

    onPage("it opens with what ran and what it cost, and its figures are the text's", async (page) => {
      assert.match(await text(page, "#facts"), /player 3000.*Duration.*Linux \d.*minor-faults: each one/);
      assert.match(await text(page, "#cost"), /^Faults took/);
      assert.match(await text(page, "#advice"), /filled in order.*fill_buffer \(player.c:\d+\)/);
      assert.match(await text(page, "#measures [aria-pressed=true]"), /fault-time$/);
      for (const [table, title] of [["lines", "source line"], ["mappings", "mapping"], ["threads", "thread"]]) {
        await checkAgainstText(page, table, title);
      }
      assert.equal((await rowWith(page, "functions", "fill_buffer")).figures[0], textTable("function").get("fill_buffer")[2]);
    });

    onPage("every table adds up, for each measure", async (page) => {
      for (const measure of [0, 1]) {
        await click(page, `#measure-${measure}`);
        const total = Number((await text(page, `#measure-${measure} b`)).replaceAll(",", ""));
        for (const table of ["functions", "lines", "mappings", "causes", "processes", "threads"]) {
          const rows = [...(await rowsOf(page, table)), ...(await rowsOf(page, table, "others"))];
          assert.equal(rows.reduce((sum, row) => sum + row.figures[table === "functions" ? 0 : measure], 0), total, table);
        }
      }
    });

    onPage("a lone major fault shows in its own view", async (page, context) => {
      if (textTable("function", "--mapping", "song").get("load_start")[1] === 0) return context.skip("needs a file system on a disk");
      await click(page, "#measure-1");
      await showAll(page, "mappings");
      await choose(page, "mappings", "song.wav");
      assert.deepEqual((await rowWith(page, "lines", "load_start")).figures.slice(0, 2), [0, 1]);
    });

    onPage("names stay text", async (page) => {
      await showAll(page, "mappings");
      await rowWith(page, "mappings", "<i>song.wav");
      assert.equal(await page.$("i"), null);
      await click(page, MINOR);
      await choose(page, "threads", '<b>"sorter"');
      await choose(page, "functions", HOSTILE);
      assert.ok((await text(page, "#filters")).includes(HOSTILE));
      assert.equal(await page.$("img, #threads b"), null);
      const names = {
        "operator delete[](void*)": "operator delete[]",
        "void std::sort<int*>(int*, int*)": "std::sort",
        "Less::operator()(int, int) const": "Less::operator()",
        "bool operator< <int>(Box<int>, Box<int>)": "operator<",
        "(anonymous namespace)::Reader::run()": "Reader::run",
        "name[abi:cxx11](int) const::helper(int)": "name::helper",
        "JS:*store byte": "JS:*store byte",
        "app::run::<fn() -> u32>": "app::run",
        "core::slice::<impl [T]>::sort": "core::slice::sort",
        "Foo::{unnamed type#1}::bar()": "Foo::{unnamed type#1}::bar",
        "py::<module>:/My Project/a.py": "py::<module>:/My Project/a.py",
      };
      assert.deepEqual(await page.evaluate((all) => all.map(shortName), Object.keys(names)), Object.values(names));
    });

    onPage("each panel filters the others, and Back and a link give the same view", async (page) => {
      await click(page, MINOR);
      await choose(page, "processes", "player");
      await checkAgainstText(page, "threads", "thread", "--process", "player");
      await choose(page, "threads", "sorter");
      await checkAgainstText(page, "lines", "source line", "--thread", '<b>"sorter"');
      await rowWith(page, "threads", "writer");
      await choose(page, "causes", "copy-on-write");
      assert.equal((await rowWith(page, "functions", "copy_on_write")).figures[0], 500);
      await choose(page, "functions", "copy_on_write");
      assert.equal(await text(page, `${MINOR} b`), "500");
      assert.equal((await rowsOf(page, "mappings")).length, 1);

      const shared = await open(browser, await page.evaluate(() => location.href));
      assert.equal(await text(shared, "nav"), await text(page, "nav"));
      await shared.close();
      await page.bringToFront();
      await page.click("#filter-thread");
      assert.equal((await page.$$("#filters button")).length, 3);
      await page.evaluate(() => history.back());
      await page.waitForSelector("#filter-thread");
    });

    onPage("a link that does not fit is ignored", async (page) => {
      assert.equal((await page.$$("#filters button")).length, 0);
      assert.ok((await flameRows(page)).length > 3);
    }, "after.html#thread=999&measure=-1&zoomPath=1e9&from=x&cause=__proto__&constructor=1&sortTable=lines&sortColumn=99");

    onPage("the axis covers the whole run, and a drag selects time", async (page) => {
      await click(page, MINOR);
      const ends = await page.evaluate(() => [byId("time-axis").lastChild.textContent, formatDuration(profile.heading.durationNs)]);
      assert.equal(ends[0], ends[1]);
      const [, lastFault] = await paintedExtent(page, "#lanes canvas:nth-child(2)");
      const box = await boxOf(page, "#plot");
      await page.mouse.move(box.x + box.width * lastFault + 8, box.y + 10);
      await page.mouse.down();
      await page.mouse.move(box.x + box.width + 20, box.y + 10, { steps: 3 });
      await page.mouse.up();
      assert.ok(!(await text(page, "#functions")).includes("fill_buffer"));
      const from = await page.evaluate(() => ((view.from + 0.5) * profile.data.bucketNs) / 1e9);
      await checkAgainstText(page, "lines", "source line", "--from", from.toFixed(9));
    });

    onPage("the flame graph zooms, and a switch keeps the place", async (page) => {
      await click(page, MINOR);
      assert.ok((await flameRows(page)).flat().includes("⋯"));
      await clickFrame(page, "compare");
      assert.match(await text(page, "#frame"), /^compare: 7\d minor-faults.*player.c:\d+/);
      for (const control of ["#fold", "#touched", "#measure-2", "#bottom-up"]) {
        await click(page, control);
        assert.match(await text(page, "#frame b"), /^compare$/, control);
      }
      assert.deepEqual((await flameRows(page)).slice(0, 3), [["all"], [HOSTILE], ["compare"]]);
      assert.ok(!(await flameRows(page)).flat().includes("⋯"));
      await click(page, "#keep-function");
      assert.match(await text(page, "#filters"), /function: compare/);
    });

    onPage("search covers functions and files, and jumps", async (page) => {
      await click(page, MINOR);
      await page.type("#search", " FILL_b");
      assert.match(await text(page, "#matches"), /^Matches: 1\. The stacks with a match have 3,000 minor-faults/);
      await page.$eval("#search", (input) => input.select());
      await page.keyboard.type("player.c");
      await page.keyboard.press("Enter");
      assert.equal(await text(page, "#frame b"), "writer");
      await page.keyboard.press("Enter");
      assert.equal(await text(page, "#frame b"), "sorter");
      assert.match(await text(page, "#matches"), /^Match 2 of 3/);
    });

    onPage("it works by keyboard", async (page) => {
      await page.focus(MINOR);
      await page.keyboard.press("Enter");
      await page.focus(`#${(await rowWith(page, "threads", "writer")).id}`);
      await page.keyboard.press("Enter");
      assert.match(await page.evaluate(() => document.activeElement.textContent), /^writer/);
      await page.focus("#flame");
      for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
      assert.equal(await page.evaluate(() => flame.tree.zoomed.depth), 2);
      await page.keyboard.press("Escape");
      assert.equal(await page.evaluate(() => flame.tree.zoomed.depth), 1);
      await page.$eval("#from", (input) => input.select());
      await page.focus("#from");
      await page.keyboard.type((await page.evaluate(() => (profile.durationNs - 1e8) / 1e9)).toFixed(3));
      await page.keyboard.press("Enter");
      assert.match(await text(page, "#empty"), /^The filters leave no minor-faults. Remove the one on .*time/);
    });

    onPage("tables sort, and functions have inclusive shares", async (page) => {
      await click(page, MINOR);
      await click(page, "#functions-sort-3");
      const { figures } = await rowWith(page, "functions", "writer");
      assert.ok(figures[0] < 5 && figures[2] >= 3000 && figures[2] < 3010, `${figures}`);
      await click(page, "#functions-sort-4");
      const labels = (await rowsOf(page, "functions")).map((row) => row.label.toLowerCase());
      assert.deepEqual(labels, labels.toSorted());
    });

    onPage("a strip spans its mapping, follows the filters and zooms to pages", async (page) => {
      await showAll(page, "mappings");
      const stripOf = async (part) => `#${(await rowWith(page, "mappings", part)).id.replace("mappings", "strip")}`;
      const song = await stripOf("song.wav");
      assert.equal(await text(page, `${song} + .axis span:last-child`), "64 MiB");
      assert.ok((await paintedExtent(page, song))[1] < 0.01);
      await click(page, MINOR);
      await choose(page, "threads", "writer");
      const buffer = `#${(await rowsOf(page, "mappings"))[0].id.replace("mappings", "strip")}`;
      assert.ok(Math.abs((await paintedExtent(page, buffer))[1] - 3000 / 4096) < 0.01);
      await choose(page, "threads", "sorter");
      assert.ok((await paintedExtent(page, buffer))[0] > 0.99);
      for (let step = 0; step < 3; step++) await click(page, `${buffer}-in`);
      assert.ok(Math.abs((await paintedExtent(page, buffer))[0] - 15 / 16) < 0.01);
      assert.equal(await text(page, `${buffer}-reading`), "Page 4095: about 1 minor-faults. ");
    });

    onPage("it fits a phone, and works by touch", async (page) => {
      const tap = async (selector) => {
        const box = await boxOf(page, selector);
        await page.touchscreen.tap(box.x + box.width / 2, box.y + box.height / 2);
      };
      await tap(`#${(await rowWith(page, "threads", "writer")).id}`);
      await page.waitForSelector("#filter-thread");
      const box = await boxOf(page, "#plot");
      await page.touchscreen.touchStart(box.x + 60, box.y + 10);
      for (const x of [90, 120, 150]) await page.touchscreen.touchMove(box.x + x, box.y + 10);
      await page.touchscreen.touchEnd();
      await page.waitForSelector("#filter-time");
      assert.ok(await page.evaluate(() => view.to - view.from > 20 && document.documentElement.scrollWidth <= 390));
    }, "after.html", { width: 390, height: 800, hasTouch: true });

    onPage("a clock is a measure of its own", async (page) => {
      const measures = await page.$$eval("#measures span", (spans) => spans.map((span) => span.textContent));
      assert.deepEqual(measures, ["minor-faults", "cpu-clock", "fault-time"]);
      await click(page, MINOR);
      const [own, share] = (await rowWith(page, "functions", "fill_buffer")).figures;
      const total = Number((await text(page, `${MINOR} b`)).replaceAll(",", ""));
      assert.deepEqual([own, share], [3000, Number(((100 * own) / total).toFixed(1))]);
    }, "clock.html");

    onPage("a comparison shows what grew", async (page) => {
      const [{ label, figures }] = await rowsOf(page, "lines");
      assert.deepEqual([label, ...figures], ["fill_buffer", 2000, 1000, 3000]);
      await clickFrame(page, "fill_buffer");
      assert.match(await text(page, "#frame"), /^fill_buffer: 1,000 → 3,000 \(\+200.0%\) faults/);
      await click(page, "#before");
      assert.equal(await page.evaluate(() => flame.tree.zoomed.weight), 1000);
    }, "diff.html");

    onPage("a profile of the first release opens", async (page) => {
      assert.equal((await rowWith(page, "functions", "touch_pages")).figures[0], 1000);
    }, "version-1.html");
  });
}
