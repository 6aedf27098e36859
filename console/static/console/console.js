// What every page does: local times, copying, the theme, the menu, forms and live regions.

const remember = (name, value) => (document.cookie = `sandscope_${name}=${value}; path=/; max-age=31536000; samesite=lax`);
remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const thisYear = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...clock });
const anyYear = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...clock });

export const localTime = (date) => (date.getFullYear() === new Date().getFullYear() ? thisYear : anyYear).format(date);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Goes to this page with some parameters changed. A null value removes one. */
export function revisit(changes) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  location.assign(url);
}

/** Calls `prepare` with the page, and then with each part that htmx swaps in. */
export function onContent(prepare) {
  prepare(document.body);
  document.addEventListener("htmx:load", ({ target }) => target !== document.body && prepare(target));
}

// A table that scrolls sideways must be reachable by keyboard.
const tables = new ResizeObserver((entries) => {
  for (const { target } of entries) if (target.scrollWidth > target.clientWidth) target.tabIndex = 0;
});

onContent((root) => {
  for (const time of root.querySelectorAll("time[data-local]")) {
    const date = new Date(time.dateTime);
    time.title = date.toLocaleString(undefined, { dateStyle: "full", timeStyle: "long" });
    if (time.dataset.local === "text") time.textContent = localTime(date);
  }
  tables.disconnect();
  for (const wrap of document.querySelectorAll(".table-wrap")) tables.observe(wrap);
});

async function copy(button) {
  const text = button.dataset.copy;
  // Browsers offer the clipboard only over HTTPS and on localhost.
  if (!navigator.clipboard) return prompt("Copy this:", text);
  await navigator.clipboard.writeText(text);
  const use = button.querySelector("use");
  const show = (icon) => use?.setAttribute("href", use.getAttribute("href").replace(/#.*/, `#${icon}`));
  show("check");
  button.classList.add("copied");
  setTimeout(() => (show("copy"), button.classList.remove("copied")), 1200);
}

function switchTheme() {
  const page = document.documentElement.dataset;
  const dark = page.theme ? page.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  remember("theme", (page.theme = dark ? "light" : "dark"));
  document.dispatchEvent(new Event("themechange"));
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches("[data-copy]")) copy(button);
  if (button?.matches("[data-switch-theme]")) switchTheme();
  if (button?.matches(".menu-button")) button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") !== "true");
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm ?? event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select, .filters [type=checkbox]")) target.form.requestSubmit();
});

// Filters live in the URL, which is easier to read and share without the empty ones.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.getAttribute("method") === "post") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

const inUse = (region) =>
  region.querySelector(":focus-visible, .chart-plot:hover, :active, details[open], .zoomed") ||
  (!getSelection().isCollapsed && getSelection().containsNode(region, true)) ||
  [...region.querySelectorAll(".table-wrap")].some((wrap) => wrap.scrollLeft);

// A live region holds still while it is unseen or in use.
document.addEventListener("htmx:beforeRequest", (event) => {
  if (event.target.matches("[data-live]") && (document.hidden || inUse(event.target))) event.preventDefault();
});

// Old figures must not pass for live ones.
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  document.getElementById("connection").hidden = detail.xhr.status > 0 && detail.xhr.status < 500;
});
