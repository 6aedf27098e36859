// Draws each figure that console/charts.py describes. All charts on a page share a cursor and a zoom.

import { element, localTime, onContent, revisit } from "./console.js";

const PALETTE = ["teal", "violet", "blue", "amber", "pink", "green", "red", "grey"];
const BINARY_STEPS = Array.from({ length: 51 }, (_, power) => 2 ** power);
const WHOLE_STEPS = Array.from({ length: 15 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();
// An axis reaches at least this far, so that noise near zero does not look like load.
const LEAST_TOP = { bytes: 1024, cores: 0.01, percent: 0.01 };
const DAY_STEPS = [1, 2, 3, 7, 14, 30, 90, 180, 365, 3650].map((days) => days * 86400);
const SECOND_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, ...DAY_STEPS];
// Pixels that the pointer must travel for a press to be a drag and not a click.
const DRAG = 6;
const MAX_BARS = 400;
const plots = new Map();

const digits = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const UNITS = {
  count: (value) => compact.format(value),
  number: (value) => compact.format(value),
  cores: (value) => digits(Number(value.toFixed(3))),
  percent: (value) => `${digits(Number((value * 100).toFixed(2)))}%`,
  usd: (value) => value.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: value < 0.1 ? 4 : 2 }),
  ms: (value) => (value < 1000 ? `${digits(value)} ms` : `${digits(value / 1000)} s`),
  bytes(value) {
    const power = value < 1024 ? 0 : Math.min(5, Math.floor(Math.log2(value) / 10));
    return `${digits(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
  },
};

const hour = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const day = (date, timeZone) => date.toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: timeZone ?? undefined });

function tick(seconds, step, timeZone) {
  const date = new Date(seconds * 1000);
  if (step >= 86400 || date.getHours() + date.getMinutes() + date.getSeconds() === 0) return day(date, timeZone);
  return date.toLocaleTimeString(undefined, step < 60 ? { ...hour, second: "2-digit" } : hour);
}

/** A canvas cannot read CSS variables, so the page resolves them. */
function resolve(name, alpha = 1) {
  const probe = document.body.appendChild(element("i"));
  probe.style.color = `var(--${name})`;
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${red},${green},${blue},${alpha})`;
}

function key(series, value) {
  const swatch = element("i", `swatch ${series.kind}`);
  swatch.style.color = `var(--${series.color})`;
  return element("span", "", swatch, series.label, value ? element("b", "", value) : "");
}

function seriesOptions(series, chart) {
  const stroke = resolve(series.color);
  if (series.kind === "bars") {
    const size = { unit: 1, values: () => chart.times.map(() => chart.step * 0.86) };
    const x0 = { unit: 1, values: () => chart.times.map((time) => time + chart.step * 0.07) };
    return { fill: stroke, width: 0, points: { show: false }, paths: uPlot.paths.bars({ disp: { x0, size } }) };
  }
  if (series.kind === "limit") {
    return { stroke, width: 1.25, dash: [6, 5], points: { show: false }, paths: uPlot.paths.stepped({ align: 1 }) };
  }
  // A value between two gaps has no line, so it gets a point.
  const alone = series.values.flatMap((value, i, all) => (value !== null && all[i - 1] == null && all[i + 1] == null ? [i] : []));
  const fill = series.kind === "area" ? resolve(series.color, 0.13) : undefined;
  return { stroke, fill, width: 1.6, points: { show: true, size: 5, fill: stroke, filter: () => alone } };
}

/** The series in drawing order. Bars are stacked, so the tallest comes first and the rest cover it. */
function layers(chart) {
  let below = chart.times.map(() => 0);
  const bars = chart.series.filter((series) => series.kind === "bars").map((series) => {
    below = below.map((height, i) => height + (series.values[i] ?? 0));
    return { ...series, values: below.map((height, i) => (series.values[i] ? height : null)) };
  });
  return [...bars.reverse(), ...chart.series.filter((series) => series.kind !== "bars")];
}

function drawMarkers(plot, markers) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([]);
  for (const marker of markers) {
    const x = Math.round(plot.valToPos(marker.time, "x", true));
    if (x < bbox.left || x > bbox.left + bbox.width) continue;
    const size = 4 * devicePixelRatio;
    ctx.strokeStyle = ctx.fillStyle = resolve(marker.color);
    ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
    ctx.fill(new Path2D(`M${x - size} ${bbox.top - size}h${2 * size}l${-size} ${1.5 * size}z`));
  }
  ctx.restore();
}

/** Where the page has a time range, the server redraws it in finer buckets. Elsewhere the charts stretch. */
function zoom(from, to) {
  if (document.querySelector("[data-zoomable]")) {
    return revisit({ from: Math.floor(from), to: Math.ceil(to), range: null, since: null, until: null, page: null });
  }
  for (const [figure, plot] of plots) {
    figure.classList.add("zoomed");
    plot.setScale("x", { min: from, max: to });
  }
}

const described = (figure) => (figure.chart ??= JSON.parse(figure.querySelector("script").textContent));

/** Adds one to a bar for each [time, series index], and slides the chart on to hold the newest. */
export function count(figure, events) {
  const chart = described(figure);
  for (const [time, index] of events) {
    const bucket = chart.times[0] + Math.floor((time - chart.times[0]) / chart.step) * chart.step;
    if (time <= chart.countedUntil || time > Date.now() / 1000 + 3600) continue;
    if (bucket < chart.times[0]) continue;
    const before = chart.times.findLastIndex((start) => start <= bucket + chart.step / 2);
    const at = chart.times[before] > bucket - chart.step / 2 ? before : before + 1;
    if (at !== before) {
      chart.times.splice(at, 0, bucket);
      for (const series of chart.series) series.values.splice(at, 0, 0);
    }
    chart.series[index].values[at] += 1;
    chart.end = Math.max(chart.end, bucket + chart.step);
  }
  chart.start = Math.max(chart.start, chart.end - MAX_BARS * chart.step);
  for (const list of [chart.times, ...chart.series.map((series) => series.values)]) list.splice(0, list.length - MAX_BARS);
  figure.redrawing ??= setTimeout(() => {
    figure.redrawing = null;
    if (!figure.matches(":hover")) draw(figure);
  }, 1000);
}

function draw(figure) {
  plots.get(figure)?.destroy();
  figure.classList.remove("zoomed");
  const chart = described(figure);
  // The charts of a timeline load apart, so they all take the range of its first.
  const { start, end } = described(figure.closest(".timeline")?.querySelector(".chart") ?? figure);
  chart.series.forEach((series, i) => (series.color ??= series.kind === "limit" ? "red" : PALETTE[i % PALETTE.length]));
  const box = figure.querySelector(".chart-plot");
  const format = UNITS[chart.unit];
  const drawn = layers(chart);
  const hasBars = chart.series.some((series) => series.kind === "bars");
  const tip = element("div", "chart-tip");
  tip.hidden = true;

  const showLegend = (index) =>
    figure.querySelector(".chart-legend").replaceChildren(
      ...chart.series.map((series) => {
        const value = index == null ? series.values.findLast((one) => one !== null) : series.values[index];
        return key(series, hasBars || value == null ? "" : format(value));
      }),
    );

  function indexAt(plot) {
    if (!(plot.cursor.left >= 0)) return null;
    const time = plot.posToVal(plot.cursor.left, "x");
    const index = hasBars ? chart.times.findLastIndex((start) => start <= time) : plot.cursor.idx;
    const reach = Math.max(chart.step * 1.05, (plot.scales.x.max - plot.scales.x.min) / 100);
    return Math.abs(chart.times[index] - time) <= reach ? index : null;
  }

  function showCursor(plot) {
    const index = indexAt(plot);
    const { left } = plot.cursor;
    const near = chart.markers.filter((marker) => Math.abs(plot.valToPos(marker.time, "x") - left) < DRAG);
    showLegend(index);
    tip.hidden = !plot.over.matches(":hover") || (index === null && !near.length);
    if (tip.hidden) return;
    const date = new Date((chart.times[index] ?? near[0].time) * 1000);
    const rows = chart.series.map((series) => key(series, series.values[index] == null ? "—" : format(series.values[index])));
    tip.replaceChildren(element("span", "muted", chart.step >= 86400 ? day(date, chart.timeZone) : localTime(date)), ...rows, ...near.map((marker) => key(marker)));
    tip.style.left = `${left > plot.over.clientWidth / 2 ? left - tip.offsetWidth - 12 : left + 12}px`;
  }

  const axis = { stroke: resolve("muted"), font: `11px ${getComputedStyle(figure).fontFamily}`, ticks: { show: false } };
  const top = (highest) => Math.max(highest * 1.08, LEAST_TOP[chart.unit] ?? 0) || 1;
  const plot = new uPlot(
    {
      width: box.clientWidth,
      height: box.clientHeight,
      padding: [8, 14, 0, 0],
      tzDate: (seconds) => (chart.timeZone ? uPlot.tzDate(new Date(seconds * 1000), chart.timeZone) : new Date(seconds * 1000)),
      legend: { show: false },
      cursor: { y: false, sync: { key: "page" }, points: { show: false }, drag: { setScale: false, dist: DRAG }, bind: { dblclick: () => null } },
      scales: {
        x: { range: (_, min, max) => (figure.matches(".zoomed") ? [min, max] : [start, end]) },
        y: { range: (_, __, highest) => [0, top(highest)] },
      },
      axes: [
        { ...axis, size: 24, space: 64, incrs: chart.step >= 86400 ? DAY_STEPS : SECOND_STEPS, grid: { show: false }, values: (_, ticks, __, ___, step) => ticks.map((at) => tick(at, step, chart.timeZone)) },
        { ...axis, size: 62, space: 24, grid: { stroke: resolve("line"), width: 1 }, incrs: { bytes: BINARY_STEPS, count: WHOLE_STEPS }[chart.unit], values: (_, ticks) => ticks.map(format) },
      ].map((options) => Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined))),
      series: [{}, ...drawn.map((series) => seriesOptions(series, chart))],
      hooks: { setCursor: [showCursor], draw: [(self) => drawMarkers(self, chart.markers)] },
    },
    [chart.times, ...drawn.map((series) => series.values)],
    box,
  );
  plot.over.append(tip);
  plots.set(figure, plot);
  showLegend(null);

  plot.over.addEventListener("mousedown", (down) => {
    if (down.button !== 0) return;
    const index = indexAt(plot);
    const { left, width } = plot.over.getBoundingClientRect();
    const timeAt = ({ clientX }) => plot.posToVal(Math.max(0, Math.min(width, clientX - left)), "x");
    const release = (up) => {
      if (Math.abs(up.clientX - down.clientX) >= DRAG) {
        const [from, to] = [timeAt(down), timeAt(up)].sort((a, b) => a - b);
        for (const other of plots.values()) other.setSelect({ width: 0, height: 0 }, false);
        if (from < to) zoom(from, to);
      } else if (chart.zoomsOnClick && index !== null) {
        zoom(chart.times[index], chart.times[index] + chart.step);
      } else if (chart.link && index !== null) {
        const from = Math.floor(chart.times[index]);
        location.assign(chart.link.replace("{from}", from).replace("{to}", Math.ceil(from + chart.step)));
      }
    };
    addEventListener("mouseup", release, { once: true });
  });
  plot.over.addEventListener("dblclick", () => figure.matches(".zoomed") && redraw());
}

const redraw = () => [...plots.keys()].forEach(draw);
const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) plots.get(target.closest(".chart"))?.setSize({ width: target.clientWidth, height: target.clientHeight });
});

onContent((root) => {
  for (const [figure, plot] of plots) {
    if (figure.isConnected) continue;
    resizes.unobserve(figure.querySelector(".chart-plot"));
    plot.destroy();
    plots.delete(figure);
  }
  const scope = root.closest(".timeline") ?? root;
  for (const figure of scope.matches(".chart") ? [scope] : scope.querySelectorAll(".chart")) {
    draw(figure);
    resizes.observe(figure.querySelector(".chart-plot"));
  }
});
document.addEventListener("themechange", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
