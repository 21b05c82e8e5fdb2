// The network: its sites, the paths in use, and the details of one site.

import { badge, byId, html, onResize, show, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { ago, count, counted, duration, printable, rate } from "./words.js";

const LISTED_SITES = 12;
const LABELS = 30;
const LETTER = 6.8;

let sites = [];
let now = 0;
let chosenId = null;

const isTroubled = (site) => ["warning", "critical"].includes(site.level);
const levelOf = (site) => (!site.up ? "down" : isTroubled(site) ? "warning" : "ok");
const nameOf = (site) => printable(site.name);
const chosen = () => sites.find((site) => site.id === chosenId) ?? sites.find((site) => site.is_self);

export function showSites(members, time) {
  // A site that is in two networks is listed for each.
  const merged = [...Map.groupBy(members, (site) => site.id).values()].map((rows) => ({
    ...rows[0],
    sources: rows.flatMap((row) => row.sources),
    standbys: rows.flatMap((row) => row.standbys),
  }));
  [sites, now] = [merged.sort((a, b) => a.name.localeCompare(b.name)), time];
  draw();
}

function draw() {
  const width = byId("map").clientWidth;
  if (!width || !chosen()) return;
  const down = sites.filter((site) => !site.up);
  show(byId("census"), `${counted(sites.length, "site")}, ${down.length ? `${count(down.length)} down` : "all up"}`);
  show(byId("map"), picture(layOut(sites, width), width));
  show(byId("chosen-site"), sites.map((site) => html("option", { value: site.id }, nameOf(site), !site.up && " (down)")));
  byId("chosen-site").value = chosen().id;
  show(byId("site-details"), details(chosen()), down.length > 0 && html("dl", null, fact("Sites down", links(down))));
}

function picture({ nodes, height, roomy }, width) {
  const all = [...nodes.values()];
  const focus = nodes.get(chosen().id);
  const route = new Set();
  for (let node = focus; node; node = node.parent) route.add(node);
  const least = all.length < width / 6 ? 3.5 : 2.2;
  const radius = (node) => (roomy ? 9 : node === focus || !node.site.up ? 5 : Math.min(7, least + Math.sqrt(node.fed.length) / 2));
  const paths = { standby: [], aside: [], "in-use": [], route: [] };
  for (const node of all) {
    for (const id of new Set([...node.site.sources, ...node.site.standbys])) {
      const from = nodes.get(id);
      const kind = from && kindOf(from, node, roomy, focus, route);
      if (kind) paths[kind].push(line(from, node, radius(node), roomy && kind !== "standby", roomy ? all : []));
    }
  }
  const dots = all.toSorted((a, b) => b.site.up - a.site.up).map((node) =>
    svg(
      "circle",
      { class: levelOf(node.site), cx: node.x, cy: node.y, r: radius(node), "data-site": node.site.id },
      svg("title", null, nameOf(node.site)),
    ),
  );
  return svg(
    "svg",
    { width, height, class: roomy ? "roomy" : "crowded", role: "img", "aria-label": "The map. Pick a site from the list to read it." },
    Object.entries(paths).map(([kind, lines]) => svg("path", { class: kind, d: lines.join("") })),
    svg("circle.focus", { cx: focus.x, cy: focus.y, r: radius(focus) + 4 }),
    dots,
    labels(all, route, radius, { width, height, roomy }),
  );
}

/** On a crowded map, only the chosen site's standbys are drawn, and second paths fade. */
function kindOf(from, to, roomy, focus, route) {
  if (!(to.site.sources.includes(from.site.id) && from.site.up && to.site.up)) {
    const usedBackwards = from.site.sources.includes(to.site.id) && from.site.up && to.site.up;
    return !usedBackwards && (roomy || to === focus || to.parent === from) ? "standby" : null;
  }
  if (roomy) return "in-use";
  if (to === focus || (route.has(to) && to.parent === from)) return "route";
  return to.parent === from ? "in-use" : "aside";
}

/** It bends around any of `obstacles` that it would seem to pass through. */
function line(from, to, radius, withArrow, obstacles) {
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
  const length = distance(from, to);
  const isInTheWay = (node) => node !== from && node !== to && distance(from, node) + distance(node, to) < length + 2;
  const bend = obstacles.some(isInTheWay) ? 90 / length : 0;
  const via = [(from.x + to.x) / 2 + bend * (to.y - from.y), (from.y + to.y) / 2 - bend * (to.x - from.x)];
  const angle = Math.atan2(to.y - via[1], to.x - via[0]);
  const back = ([x, y], by, turn = 0) => [x - by * Math.cos(angle + turn), y - by * Math.sin(angle + turn)];
  const tip = back([to.x, to.y], withArrow ? radius + 7 : 0);
  const at = (point) => point.map((each) => each.toFixed(1));
  const arrow = withArrow ? `M${at(back(tip, 8, 0.45))}L${at(tip)}L${at(back(tip, 8, -0.45))}` : "";
  return `M${at([from.x, from.y])}Q${at(via)} ${at(tip)}${arrow}`;
}

/** As many names as fit without touching, the most telling first. */
function labels(nodes, route, radius, { width, height, roomy }) {
  const weight = (node) => route.has(node) * 1e6 + node.site.is_self * 1e5 + !node.site.up * 1e4 + node.fed.length;
  const wanted = nodes.filter((node) => roomy || nodes.length <= 2 * LABELS || weight(node) > 4);
  const placed = [];
  for (const node of wanted.sort((a, b) => weight(b) - weight(a))) {
    const name = nameOf(node.site);
    const words = name.length > 18 ? `${name.slice(0, 17)}…` : name;
    const half = (words.length * LETTER) / 2;
    const x = Math.min(Math.max(node.x, half), width - half);
    const isFree = (y) => placed.every((other) => Math.abs(other.x - x) > other.half + half + 4 || Math.abs(other.y - y) > 15);
    const [above, below] = [node.y - radius(node) - (roomy ? 9 : 5), node.y + radius(node) + (roomy ? 18 : 13)];
    const y = (node.y < height / 2 - 1 ? [above, below] : [below, above]).find(isFree);
    if (y && (roomy || placed.length < Math.min(LABELS, width / 30))) placed.push({ x, y, half, words, site: node.site });
  }
  return placed.map(({ x, y, words, site }) => svg("text", { x, y, class: site.is_self ? "self" : levelOf(site) }, words));
}

const fact = (name, value) => [html("dt", null, name), html("dd", null, value)];

function links(listed) {
  const buttons = listed.slice(0, LISTED_SITES).map((site) => html("button.link", { "data-site": site.id }, nameOf(site)));
  const rest = listed.length - LISTED_SITES;
  return listed.length ? [buttons.map((each) => [each, " "]), rest > 0 && `and ${count(rest)} more`] : "–";
}

function details(site) {
  const state = !site.up ? "down" : site.troubles.length ? `trouble: ${site.troubles.join(", ")}` : "up";
  return html(
    "dl",
    null,
    fact("State", [badge(levelOf(site), state), site.is_self ? " (this site)" : `, heard ${ago(site.heard, now)}`]),
    fact("Takes", site.up ? rate(site.byte_rate) : "–"),
    fact("Latency", duration(site.up ? site.latency?.p50 : null)),
    fact("Fed by", links(sites.filter((other) => site.sources.includes(other.id)))),
    fact("Feeds", links(sites.filter((other) => other.up && other.sources.includes(site.id)))),
    site.carries ? fact("Carries", html("code", null, site.carries)) : null,
  );
}

function choose(id) {
  chosenId = id ?? chosenId;
  draw();
}

onResize(byId("map"), draw);
byId("network").addEventListener("click", ({ target }) => target.dataset.site && choose(target.dataset.site));
byId("chosen-site").addEventListener("change", ({ target }) => choose(target.value));
