// How one log line looks, folded and unfolded. All of its text goes in as text, never as markup.

import { element, localTime } from "../console.js";
import { plain, runs } from "./ansi.js";

// The rest of a longer line shows when it is unfolded.
const FOLDED_CHARACTERS = 1500;
const COMMON_FIELDS = new Set(["ts", "kind", "instance", "version", "cursor", "app", "event", "message", "stream", "attributes"]);
const FILTERS = new Set(["instance", "version", "stream", "method", "path", "status", "request_id", "event"]);
const LEVELS = { error: "bad", fatal: "bad", critical: "bad", warn: "warn", warning: "warn" };

const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "2-digit" });
export const dateOf = (text) => new Date(text.replace(/(\.\d{3})\d+/, "$1"));
const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function matcher({ text, exact }) {
  return text ? new RegExp(`(${text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")})`, exact ? "u" : "iu") : null;
}

function styled(text, match) {
  return runs(text).map((run) => {
    const parts = match ? run.text.split(match).map((part, i) => (i % 2 ? element("mark", "", part) : part)) : [run.text];
    const span = element("span", run.classes);
    for (const part of parts) span.append(part);
    return span;
  });
}

/** The object that a line holds, if it holds one. Numbers keep the digits that were printed. */
function objectIn(message) {
  if (!/^\s*\{/.test(message ?? "")) return null;
  try {
    return JSON.parse(message, (_, value, context) => (typeof value === "number" && context ? JSON.rawJSON(context.source) : value));
  } catch {
    return null;
  }
}

/** A long line is shown from its first match, if that would otherwise be out of sight. */
function excerpt(text, match) {
  if (text.length <= FOLDED_CHARACTERS) return text;
  const at = match ? text.search(match) : 0;
  const from = at > FOLDED_CHARACTERS - 100 ? at - 100 : 0;
  return `${from ? "… " : ""}${text.slice(from, from + FOLDED_CHARACTERS)} …`;
}

function pairs(entries, match) {
  return entries.slice(0, 30).flatMap(([name, value]) => [" ", element("span", "log-key", ...styled(`${name.slice(0, 100)}=`, match)), ...styled(excerpt(textOf(value), match), match)]);
}

function gap(line) {
  const lost = line.lines == null ? "An unknown number of lines were" : line.lines === 1 ? "1 line was" : `${line.lines.toLocaleString()} lines were`;
  const span = [["from", line.since], ["to", line.until]].filter(([, at]) => at).map(([word, at]) => ` ${word} ${localTime(dateOf(at))}`);
  return ` ${lost} lost${span.join("")}${line.reason ? ` (${plain(line.reason)})` : ""}`;
}

function body(line, match) {
  if (line.kind === "request") {
    const tone = !line.status || line.status >= 500 ? "bad" : line.status >= 400 ? "warn" : "ok";
    const facts = [line.duration_ms != null && `${+line.duration_ms.toFixed(1)} ms`, line.bytes != null && `${line.bytes.toLocaleString()} B`, line.wake && `woke in ${line.wake.ms} ms`];
    const said = excerpt([line.method, line.path, line.message].filter(Boolean).join(" "), match);
    return { tone: tone === "ok" ? "" : tone, parts: [element("b", `toned ${tone}`, line.status ?? "—"), " ", ...styled(said, match), element("span", "log-key", ` ${facts.filter(Boolean).join(" · ")}`)] };
  }
  if (line.kind === "platform") {
    const tone = /^logs\.(gap|keep_off)$|dropped/.test(line.event) ? "warn" : "info";
    const facts = Object.entries(line).filter(([name, value]) => !COMMON_FIELDS.has(name) && value !== null && typeof value !== "object");
    const rest = line.event === "logs.gap" ? [gap(line)] : [...styled(excerpt(line.message ? ` ${line.message}` : "", match), match), ...pairs(facts, match)];
    return { tone, parts: [element("b", "toned", ...styled(line.event ?? "platform", match)), ...rest] };
  }
  const object = objectIn(line.message);
  if (object && Object.keys(object).length) {
    const first = ["msg", "message"].find((name) => typeof object[name] === "string");
    const lead = first ? styled(excerpt(object[first], match), match) : [];
    const rest = pairs(Object.entries(object).filter(([name]) => name !== first), match);
    return { tone: LEVELS[textOf(object.level ?? object.severity ?? "").toLowerCase()] ?? "", parts: [...lead, ...rest.slice(first ? 0 : 1)] };
  }
  return { tone: line.stream === "stderr" ? "stderr" : "", parts: styled(excerpt(line.message ?? "", match), match) };
}

export function row(line, match) {
  const date = dateOf(line.ts);
  const time = element("button", "log-time", element("span", "wide-only", `${day.format(date)} `), clock.format(date));
  Object.assign(time, { type: "button", tabIndex: -1, ariaExpanded: "false", title: "Unfold this line" });
  const { tone, parts } = body(line, match);
  const text = element("div", "log-text", ...parts, line.truncated ? element("span", "badge warn", "cut") : "");
  const source = plain(line.app ?? line.instance ?? "");
  const made = element("div", `log-row ${tone}`, time, Object.assign(element("span", "log-source", source), { title: source }), text);
  made.line = line;
  return made;
}

function filterLink(name, value) {
  const url = new URL(location);
  url.searchParams.set(name, value);
  return url;
}

/** Every field of a line. Its values filter the log, and its trace id leads to the trace. */
export function details(line, match, traceLink) {
  const { message, cursor, ...fields } = line;
  const facts = element("dl", "facts");
  for (const [name, value] of Object.entries(fields)) {
    const text = plain(typeof value === "string" ? value : JSON.stringify(value, null, 2));
    const href = name === "trace_id" ? traceLink.replace("TRACE", encodeURIComponent(value)) : FILTERS.has(name) && filterLink(name, value);
    facts.append(element("dt", "", plain(name)), element("dd", "", href ? Object.assign(element("a", "", text), { href }) : text));
  }
  const object = objectIn(message);
  const whole = element("pre");
  for (const part of styled(object ? JSON.stringify(object, null, 2) : (message ?? ""), match)) whole.append(part);
  return element("div", "log-details", message ? whole : "", facts);
}
