// Volume and latency over time. The pointer or the arrow keys pick a moment to read.

import { byId, html, onResize, show, svg } from "./dom.js";
import { clock, duration, rounded, size } from "./words.js";

const HEIGHT = 168;
const MARGIN = { top: 8, right: 4, bottom: 22, left: 66 };
const SETTLING = 3; // The server may give a series that is this many seconds old.
const SHORTEST_SPAN = 120;
const TIME_STEPS = [60, 120, 300, 600, 900, 1800, 3600, 10800, 21600, 43200];

const CHARTS = {
  volume: {
    lines: { bytes: (point) => point.byte_rate },
    label: (bytes) => `${size(bytes)}/s`,
    scale: (values) => linear(Math.max(10, ...values)),
    read: (point) => [key("bytes", `${size(point.byte_rate)}/s`), html("span", null, `${rounded(point.product_rate)} products/s`)],
  },
  latency: {
    lines: { p99: (point) => point.latency?.p99, p90: (point) => point.latency?.p90, p50: (point) => point.latency?.p50 },
    label: duration,
    scale: logarithmic,
    read: ({ latency }) => ["p50", "p90", "p99"].map((name) => key(name, `${name.slice(1)}% ${duration(latency?.[name])}`)),
  },
};

let points = [];
let start = 0;
let end = 0;
let picked = null;

const key = (line, words) => html("span.key", { class: line }, words);
export const chosenSpan = () => Number(byId("span").querySelector(":checked").value);

export function showSeries(series, now) {
  // The step that is still being counted would look like a drop.
  const step = series[1]?.time - series[0]?.time || 0;
  points = series.filter((point) => point.time >= now - chosenSpan() && point.time + step + SETTLING <= now);
  end = points.at(-1)?.time ?? now;
  start = Math.min(points[0]?.time ?? end, end - SHORTEST_SPAN);
  draw();
}

function linear(highest) {
  const magnitude = 10 ** Math.floor(Math.log10(highest / 4));
  const step = [1, 2, 5, 10].map((each) => each * magnitude).find((each) => each * 4 >= highest);
  const steps = Math.ceil(highest / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, n) => n * step), share: (value) => value / (steps * step) };
}

function logarithmic(values) {
  const marks = [1e-4, 1e-3, 0.01, 0.1, 1, 10, 60, 600, 3600, 86400];
  const lowest = marks.findLast((mark) => mark <= Math.min(1, ...values)) ?? marks[0];
  const most = Math.max(lowest * 10, ...values);
  const highest = marks.find((mark) => mark >= most) ?? most;
  return {
    ticks: marks.filter((mark) => mark >= lowest && mark <= highest),
    share: (value) => Math.log(Math.max(value, lowest) / lowest) / Math.log(highest / lowest),
  };
}

function draw() {
  const point = points.find((each) => each.time === picked) ?? points.at(-1);
  for (const [id, chart] of Object.entries(CHARTS)) {
    show(byId(id), plot(chart, byId(id).clientWidth));
    const moment = point?.time === picked && html("span", null, `${clock(picked)} UTC`);
    show(byId(`${id}-reading`), moment, point && chart.read(point));
  }
}

function plot({ lines, label, scale }, width) {
  const values = Object.values(lines).flatMap((line) => points.map(line)).filter((value) => value != null);
  const { ticks, share } = scale(values);
  const [left, right, floor] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  if (right <= left) return null;
  const x = (time) => +(left + ((time - start) / (end - start || 1)) * (right - left)).toFixed(1);
  const y = (value) => +(floor - share(value) * (floor - MARGIN.top)).toFixed(1);
  const grid = ticks.map((tick) => [
    svg("line.grid", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, label(tick)),
  ]);
  const times = timeTicks(right - left).filter((time) => x(time) < right - 16);
  const curves = Object.entries(lines).map(([name, line]) => {
    const stretches = runs(line).map((run) => run.map((point) => [x(point.time), y(line(point))]));
    const area = stretches.map((run) => `M${run[0][0]},${floor}L${run.join("L")}V${floor}Z`).join("");
    const stroke = stretches.map((run) => `M${run.join("L")}h0`).join("");
    return svg("g", { class: name }, svg("path.area", { d: area }), svg("path.line", { d: stroke }));
  });
  return svg(
    "svg",
    { width, height: HEIGHT },
    grid,
    times.map((time) => svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" }, clock(time).slice(0, 5))),
    curves,
    picked >= start && svg("line.picked", { x1: x(picked), x2: x(picked), y1: MARGIN.top, y2: floor }),
    !values.some(Boolean) && svg("text", { x: (left + right) / 2, y: floor / 2, "text-anchor": "middle" }, "Nothing has come yet"),
  );
}

/** The stretches of points in which a line has a value. */
function runs(line) {
  const found = [[]];
  for (const point of points) {
    if (line(point) == null) found.push([]);
    else found.at(-1).push(point);
  }
  return found.filter((run) => run.length);
}

function timeTicks(width) {
  const step = TIME_STEPS.find((each) => (end - start) / each <= width / 70) ?? TIME_STEPS.at(-1);
  const first = Math.ceil(start / step);
  return Array.from({ length: Math.floor(end / step) - first + 1 }, (_, n) => (first + n) * step);
}

function pick(point) {
  picked = point?.time ?? null;
  draw();
}

for (const chart of Object.keys(CHARTS).map(byId)) {
  onResize(chart, draw);
  chart.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    const time = start + ((clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right)) * (end - start);
    pick(points.toSorted((a, b) => Math.abs(a.time - time) - Math.abs(b.time - time))[0]);
  });
  chart.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const index = points.findIndex((point) => point.time === picked);
    if (step) pick(index < 0 ? points.at(-1) : (points[index + step] ?? points[index]));
  });
  for (const event of ["pointerleave", "blur"]) chart.addEventListener(event, () => pick(null));
}
