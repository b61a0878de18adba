// The four charts, which share one cursor, and the small trend beside each function.

import { $, h, render } from "./dom.js";
import * as format from "./format.js";

const [WIDTH, HEIGHT] = [300, 100];

const perSecond = (key) => (point) => point[key] / point.seconds;
const shareOf = (key) => (point) => (point.calls ? point[key] / point.calls : null);
const key = (colour, text) => h(`span.key.${colour}`, text);

/** `figure` and `note` describe either the whole period or the point under the cursor. */
const CHARTS = [
  {
    title: "Calls a second",
    lines: { run: perSecond("calls") },
    least: 1,
    scale: format.rate,
    figure: (each) => format.rate(each.rate ?? each.calls / each.seconds),
    note: (each) => format.plural(each.calls, "call"),
  },
  {
    title: "Errors",
    lines: { error: shareOf("errors") },
    least: 0.01,
    scale: (value) => format.share(value, 1),
    figure: (each) => h(each.errors ? "span.bad" : "span", format.share(each.errors, each.calls)),
    note: (each) => format.plural(each.errors, "error"),
  },
  {
    title: "Latency",
    lines: { pale: (point) => point.p95, run: (point) => point.p50 },
    least: 0.001,
    scale: format.latency,
    figure: (each) => format.latency(each.p50),
    note: (each) => [key("run", "median"), key("pale", `p95 ${format.latency(each.p95)}`)],
  },
  {
    title: "Cold starts",
    lines: { pool: shareOf("pool"), start: shareOf("cold") },
    least: 0.01,
    scale: (value) => format.share(value, 1),
    figure: (each) => format.share(each.cold + each.pool, each.calls),
    note: (each) => [key("start", `${format.count(each.cold)} from nothing`), key("pool", `${format.count(each.pool)} from a pool`)],
  },
];

let shown = null;
let cursor = null; // a share of the width

export function showCharts(overview) {
  shown = overview;
  const { series, summary } = overview;
  // A young server's few points get the whole width.
  const end = series.at(-1)?.time ?? overview.time;
  const span = Math.min(Math.max(Math.ceil((end - (series[0]?.time ?? end)) / 60), 1) * 60, overview.window);
  const place = (point) => Math.max(1 - (end - point.time) / span, 0);
  const away = (point) => Math.abs(place(point) - cursor);
  const picked = cursor !== null && series.length ? series.reduce((a, b) => (away(b) < away(a) ? b : a)) : null;
  const card = (chart) => {
    const top = roundUp(Math.max(chart.least, ...Object.values(chart.lines).flatMap((line) => series.map(line))));
    const lines = Object.entries(chart.lines).map(([colour, line]) =>
      plot(colour, series.map((point) => [place(point), line(point)]), top),
    );
    const x = picked && place(picked) * WIDTH;
    return h(
      "figure.card.chart",
      { tabindex: 0, "aria-label": chart.title },
      h("figcaption", h("h2", chart.title), picked && h("time", format.clock(picked.time))),
      h("div.reading", h("strong", chart.figure(picked ?? summary)), h("span.quiet", chart.note(picked ?? summary))),
      h("span.scale", chart.scale(top)),
      canvas(
        "plot",
        [0, HEIGHT / 2, HEIGHT].map((y) => h("line.grid", { x1: 0, x2: WIDTH, y1: y, y2: y })),
        lines,
        picked && h("line.cursor", { x1: x, x2: x, y1: 0, y2: HEIGHT }),
      ),
      h("div.scale", h("span", `${span / 60} min ago`), h("span", "now")),
    );
  };
  render($("charts"), CHARTS.map(card));
}

/** `points` are calls and errors a second. */
export function trend(points) {
  const top = Math.max(...points.map(([calls]) => calls), 1e-9);
  const line = (which) => points.map((point, index) => [index / Math.max(points.length - 1, 1), point[which]]);
  const errors = points.some(([, each]) => each) && plot("error", line(1), top);
  return points.some(([each]) => each) && canvas("trend", plot("run", line(0), top), errors);
}

export function watchCharts() {
  const move = (to) => {
    cursor = to === null ? null : Math.min(Math.max(to, 0), 1);
    if (shown) showCharts(shown);
  };
  $("charts").addEventListener("pointermove", ({ target, clientX }) => {
    const box = target.closest(".chart")?.querySelector("svg").getBoundingClientRect();
    move(box ? (clientX - box.left) / box.width : null);
  });
  for (const leaving of ["pointerleave", "focusout"]) $("charts").addEventListener(leaving, () => move(null));
  $("charts").addEventListener("keydown", (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || event.altKey || !shown) return;
    event.preventDefault();
    move(cursor === null ? 1 : cursor + direction / Math.max(shown.series.length, 30));
  });
}

function canvas(kind, ...shapes) {
  return h(`svg.${kind}`, { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true }, shapes);
}

/** A null leaves a gap, and a point between two gaps is a dot. */
function plot(colour, points, top) {
  const runs = [[]];
  for (const [x, value] of points) {
    if (value === null) runs.push([]);
    else runs.at(-1).push([(x * WIDTH).toFixed(1), (HEIGHT * (1 - value / top)).toFixed(1)]);
  }
  const drawn = runs.filter((run) => run.length);
  const area = drawn.map((run) => `M${run[0][0]},${HEIGHT}L${run.join("L")}V${HEIGHT}Z`);
  const dots = drawn.filter((run) => run.length === 1).map(([point]) => `M${point}h0`);
  return [
    h(`path.area.${colour}`, { d: area.join("") }),
    h(`path.line.${colour}`, { d: drawn.map((run) => `M${run.join("L")}`).join("") }),
    h(`path.line.dots.${colour}`, { d: dots.join("") }),
  ];
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.5, 2, 3, 5, 8, 10].find((step) => step * unit >= value * 0.999);
}
