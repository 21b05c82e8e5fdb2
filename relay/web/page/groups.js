// The tree of groups. A branch shows the sum of what is below it.

import { badge, byId, html, remark, show, svg, table } from "./dom.js";
import { ago, count, counted, duration, printable, size } from "./words.js";

const BAR = 90;

const toggled = new Map();
let root = branch("", -1);
let now = 0;
let onPick;

function branch(name, depth) {
  return { name, depth, children: new Map(), products: 0, bytes: 0, quiet: 0, last: null, group: null };
}

export function showGroups(groups, time, pick) {
  [root, now, onPick] = [branch("", -1), time, pick];
  for (const group of groups) {
    let node = root;
    add(node, group);
    for (const word of group.name.split(".")) {
      if (!node.children.has(word)) node.children.set(word, branch(node.name ? `${node.name}.${word}` : word, node.depth + 1));
      add((node = node.children.get(word)), group);
    }
    node.group = group;
  }
  show(byId("group-count"), count(groups.length));
  draw();
}

function add(node, group) {
  node.products += group.hourly_products;
  node.bytes += group.hourly_bytes;
  node.quiet += group.quiet;
  node.last = Math.max(node.last ?? 0, group.last ?? 0) || null;
}

const isOpen = (node) => toggled.get(node.name) ?? (node.depth === 0 && node.children.size <= 20);
const visible = (node) => [...node.children.values()].flatMap((child) => [child, ...(isOpen(child) ? visible(child) : [])]);

function draw() {
  const columns = [
    ["Group", label, ".wraps"],
    ["Products/h", (node) => count(node.products), ".number"],
    ["Volume/h", (node) => size(node.bytes), ".number"],
    ["Share", share, ".optional"],
    ["Latency", (node) => (node.group ? duration(node.group.latency?.p50) : ""), ".number.optional"],
    ["Last", (node) => ago(node.last, now), ".number.optional"],
  ];
  show(byId("group-tree"), table(columns, visible(root), "No groups to show yet."));
}

function label(node) {
  const isBranch = node.children.size > 0;
  const patterns = [node.group && node.name, isBranch && `${node.name}.*`].filter(Boolean).join(",");
  const toggle = { "aria-expanded": isOpen(node), "aria-label": `Groups below ${node.name}`, "data-branch": node.name };
  return html(
    "div.twig",
    null,
    Array.from({ length: node.depth }, () => html("span.indent")),
    isBranch ? html("button.toggle", toggle) : html("span.indent"),
    html(
      "div",
      null,
      html("button.link", { "data-patterns": patterns, title: "List its products" }, node.name),
      node.quiet > 0 && [" ", badge("warning", isBranch ? `${counted(node.quiet, "group")} quiet` : "quiet")],
      remark(printable(node.group?.samples.at(-1) ?? "")),
    ),
  );
}

function share(node) {
  const width = Math.max(1, (BAR * node.bytes) / (root.bytes || 1));
  return svg("svg.share", { width: BAR, height: 6, "aria-hidden": true }, svg("rect", { width, height: 6, rx: 3 }));
}

byId("group-tree").addEventListener("click", ({ target }) => {
  if (target.dataset.patterns) onPick(target.dataset.patterns);
  if (target.dataset.branch) toggled.set(target.dataset.branch, target.ariaExpanded !== "true");
  draw();
});
