// Starts the browsers that the page is tested and timed in.
import { execFileSync } from "node:child_process";
import puppeteer from "puppeteer-core";

export const BROWSERS = ["chromium", "firefox"];

function pathOf(...commands) {
  return execFileSync("sh", ["-c", commands.map((command) => `command -v ${command}`).join(" || ")]).toString().trim();
}

export function launch(name) {
  const timeout = 120000;
  if (name === "firefox") return puppeteer.launch({ browser: name, executablePath: pathOf("firefox-esr", "firefox"), timeout });
  const args = ["--disable-gpu", "--disable-quic", "--disable-component-update", ...(process.getuid() === 0 ? ["--no-sandbox"] : [])];
  return puppeteer.launch({ executablePath: pathOf("chromium"), args, timeout });
}

export async function open(browser, url, viewport = { width: 1300, height: 900 }) {
  const page = await browser.newPage();
  await page.setViewport(viewport);
  await page.goto(url);
  await page.waitForFunction(() => !document.getElementById("loading"), { polling: 20 });
  return page;
}
