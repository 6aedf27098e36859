// The log view. It holds a bounded window of rows, follows while the reader is at its end, and pauses
// while they are not. Whatever it leaves out, it says.

import { count } from "../charts.js";
import { element } from "../console.js";
import { dateOf, details, matcher, row } from "./rows.js";

const FIRST_LINES = 100;
const OLDER_LINES = 200;
const CONTEXT_LINES = 30;
const MAX_ROWS = 2000;
// The newest lines that wait to be shown. Those that they push out are counted as skipped.
const MAX_WAITING = 500;
const PAINT_MS = 100;
const RETRY_MS = 2000;
// After a longer absence, the view starts again from the last lines instead of reading all that it missed.
const CATCH_UP_MS = 300000;

class Refused extends Error {}

const counted = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
const isError = (line) => line.status >= 500 || line.stream === "stderr";
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

function button(text, className, onclick) {
  return Object.assign(element("button", `button ${className}`, text), { type: "button", onclick });
}

async function open(path, parameters, signal) {
  const url = new URL(path, location);
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  const response = await fetch(url, { signal, redirect: "manual", headers: { Accept: "application/x-ndjson" } });
  // Signed out: the page leads to the sign-in, and back here.
  if (response.type === "opaqueredirect") location.reload();
  if (response.ok) return response;
  const message = (await response.json().catch(() => null))?.error.message ?? "Sandscope is not answering.";
  throw response.status >= 500 || response.status === 429 ? new Error(message) : new Refused(message);
}

/** The lines of a response, in batches as they arrive. */
async function* batches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const texts = (rest + read.value).split("\n");
    rest = texts.pop().trimStart();
    yield texts.filter((text) => text.trim()).map((text) => JSON.parse(text));
  }
}

async function linesOf(response) {
  const all = [];
  for await (const batch of batches(response)) all.push(...batch);
  return all;
}

class Viewer {
  constructor(root) {
    this.options = JSON.parse(root.querySelector("script").textContent);
    this.match = matcher(this.options.highlight);
    const part = (name) => root.querySelector(`[data-part=${name}]`);
    for (const name of ["scroller", "older", "rows", "empty", "resume", "state", "context"]) this[name] = part(name);
    this.scroller.addEventListener("scroll", () => this.scrolled());
    this.scroller.addEventListener("keydown", (event) => this.moveFocus(event));
    this.rows.addEventListener("click", (event) => this.unfold(event));
    this.resume.onclick = () => (this.detached ? this.start() : this.paint(true));
    this.older.onclick = () => this.loadOlder();
    // A browser allows few connections to one host, so a tab that is out of sight gives up its own.
    document.addEventListener("visibilitychange", () => document.hidden && this.options.follow && this.stream?.abort());
    this.start();
  }

  get atEnd() {
    return this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight < 8;
  }

  get paused() {
    const selection = getSelection();
    return this.detached || !this.atEnd || this.reading || (!selection.isCollapsed && this.rows.contains(selection.anchorNode));
  }

  say(text, tone = "neutral") {
    this.state.replaceChildren(element("span", `dot ${tone}`), text);
  }

  async start() {
    const run = (this.run = Symbol());
    this.stream?.abort();
    Object.assign(this, { waiting: [], skipped: 0, detached: false, reading: false, cursor: null });
    while (this.run === run) {
      if (document.hidden && this.options.follow) {
        const left = Date.now();
        await new Promise((seen) => document.addEventListener("visibilitychange", seen, { once: true }));
        if (this.run !== run) return;
        if (Date.now() - left > CATCH_UP_MS && !this.paused) return this.start();
      }
      const { signal } = (this.stream = new AbortController());
      try {
        if (!this.options.follow) return await this.load(signal);
        await this.follow(signal);
      } catch (error) {
        if (signal.aborted) continue;
        if (error instanceof Refused) return this.say(error.message, "bad");
        this.say(`${error instanceof TypeError ? "Sandscope is not answering." : error.message} Retrying…`, "warn");
      }
      await pause(RETRY_MS);
    }
  }

  async load(signal) {
    const lines = await linesOf(await open(this.options.lines, { tail: FIRST_LINES }, signal));
    this.rows.replaceChildren(...lines.map((line) => row(line, this.match)));
    this.older.hidden = lines.length < FIRST_LINES;
    this.paint(true);
    this.say(this.options.still);
  }

  /** The last lines and then new ones, or, after a break, all that came since. */
  async follow(signal) {
    const fresh = !this.cursor;
    const response = await open(this.options.lines, { follow: true, ...(fresh ? { tail: FIRST_LINES } : { cursor: this.cursor }) }, signal);
    if (fresh) {
      this.rows.replaceChildren();
      this.older.hidden = true;
      // The server names its place only when it has no line to start with.
      this.cursor = response.headers.get("Sandscope-Cursor");
      if (this.cursor) this.paint(true);
    }
    this.say("Live", "ok");
    let received = 0;
    for await (const batch of batches(response)) {
      if (!batch.length) continue;
      this.cursor = batch.at(-1).cursor;
      this.waiting = this.waiting.concat(batch);
      this.skipped += this.waiting.splice(0, this.waiting.length - MAX_WAITING).length;
      if (fresh && received < FIRST_LINES && (received += batch.length) >= FIRST_LINES) this.older.hidden = false;
      this.painting ??= setTimeout(() => this.paint(), this.rows.firstChild ? PAINT_MS : 0);
      const volume = document.querySelector(".log-volume .chart");
      if (volume) count(volume, batch.map((line) => [dateOf(line.ts) / 1000, isError(line) ? 1 : 0]));
    }
    this.say("Reconnecting…", "warn");
  }

  paint(resume = false) {
    this.painting = null;
    if (resume || !this.paused) {
      this.reading = false;
      if (this.skipped) this.rows.append(this.skipNote());
      this.rows.append(...this.waiting.map((line) => row(line, this.match)));
      Object.assign(this, { waiting: [], skipped: 0 });
      while (this.rows.childElementCount > MAX_ROWS) {
        this.rows.firstElementChild.remove();
        this.older.hidden = false;
      }
      this.empty.hidden = this.rows.childElementCount > 0;
      this.scroller.scrollTop = this.scroller.scrollHeight;
    }
    this.offerResume();
  }

  /** Its link opens the log as it ends just before the next line shown. */
  skipNote() {
    const url = new URL(location);
    for (const name of ["range", "from", "to"]) url.searchParams.delete(name);
    url.searchParams.set("until", this.waiting[0].ts);
    const link = Object.assign(element("a", "", "Read them"), { href: url });
    return element("p", "log-note skipped", `${counted(this.skipped, "line")} skipped`, link);
  }

  offerResume() {
    const unseen = this.waiting.length + this.skipped;
    this.resume.hidden = !this.detached && !unseen && (this.atEnd || !this.options.follow);
    const label = this.options.follow ? (unseen ? `Paused · ${counted(unseen, "new line")}` : "Paused · back to live") : "Back to the end";
    this.resume.lastElementChild.textContent = label;
  }

  scrolled() {
    if (this.scroller.scrollTop < 200 && !this.atEnd) this.loadOlder();
    if (this.waiting.length && !this.paused) this.paint();
    else this.offerResume();
  }

  async loadOlder() {
    if (this.older.hidden || this.older.disabled) return;
    const first = this.rows.querySelector(".log-row");
    this.older.disabled = true;
    try {
      const lines = await linesOf(await open(this.options.lines, { tail: OLDER_LINES, before: first.line.cursor }));
      if (!first.isConnected) return;
      const top = first.getBoundingClientRect().top;
      this.rows.prepend(...lines.map((line) => row(line, this.match)));
      this.older.hidden = lines.length < OLDER_LINES;
      this.scroller.scrollTop += first.getBoundingClientRect().top - top;
      // The window slides back, and lets go of its newest rows.
      while (this.rows.childElementCount > MAX_ROWS) {
        this.rows.lastElementChild.remove();
        this.detached = true;
      }
      this.offerResume();
    } catch (error) {
      this.say(error.message, "bad");
    } finally {
      this.older.disabled = false;
    }
  }

  unfold({ target }) {
    const chosen = target.closest(".log-row");
    if (!chosen || target.closest(".log-details") || (!target.closest("button") && !getSelection().isCollapsed)) return;
    const shown = chosen.querySelector(".log-details");
    chosen.firstChild.ariaExpanded = String(!shown);
    this.reading = !shown;
    if (shown) return shown.remove();
    const panel = details(chosen.line, this.match, this.options.trace);
    const copy = button("Copy as JSON", "small", null);
    copy.dataset.copy = JSON.stringify({ ...chosen.line, cursor: undefined });
    panel.append(element("div", "row", button("Lines around this one", "small", () => this.showContext(chosen.line)), copy));
    chosen.append(panel);
    panel.scrollIntoView({ block: "nearest" });
  }

  /** Whatever the filters are. */
  async showContext(line) {
    const body = this.context.querySelector(".log-lines");
    body.replaceChildren(element("p", "log-note", "Loading…"));
    this.context.showModal();
    try {
      const lines = await linesOf(await open(this.options.context, { around: line.cursor, tail: CONTEXT_LINES, app: line.app ?? "" }));
      const rows = lines.map((each) => row(each, this.match));
      body.replaceChildren(...rows);
      // Cursors differ from read to read, but each ends with its line's sequence number.
      const chosen = rows.find((each) => each.line.cursor.split("_").pop() === line.cursor.split("_").pop());
      chosen?.classList.add("chosen");
      chosen?.scrollIntoView({ block: "center" });
    } catch (error) {
      body.replaceChildren(element("p", "log-note", error.message));
    }
  }

  /** The log is one stop for Tab. Within it, the arrow keys go from line to line. */
  moveFocus(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!step) return;
    const times = [...this.rows.querySelectorAll(".log-time")];
    const at = times.indexOf(event.target.closest(".log-row")?.firstChild);
    (at < 0 ? times.at(-1) : times[at + step])?.focus();
    event.preventDefault();
  }
}

for (const root of document.querySelectorAll(".log")) new Viewer(root);
