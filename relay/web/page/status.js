// The snapshot: the verdict, the headline figures, peers, refusals and actions.

import { badge, byId, html, remark, show, table } from "./dom.js";
import { ago, count, counted, duration, printable, rate, rounded, size } from "./words.js";

const PEER_ROWS = 200;
const ROWS = 20;
const PEER_LEVELS = { up: "ok", "catching-up": "warning", dialling: "warning" };
const POOL_LEVELS = { up: "ok", draining: "warning", silent: "warning" };

export function showStatus(snapshot) {
  show(byId("verdict"), verdict(snapshot.verdict));
  show(byId("figures"), figures(snapshot));
  byId("pool").hidden = !snapshot.pool;
  show(byId("pool-table"), pool(snapshot));
  show(byId("peer-table"), peers(snapshot));
  const troubles = [refusals(snapshot), gaps(snapshot), workers(snapshot), rules(snapshot)].filter(Boolean);
  byId("services").hidden = !troubles.length;
  show(byId("trouble-tables"), troubles);
}

const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", null, part) : part));

function verdict({ level, words, problems }) {
  const items = problems.map(({ cause, fix }) => html("li", null, html("strong", null, withCode(cause)), " ", withCode(fix)));
  return html("div.verdict", { class: level }, html("h2", null, words), items.length > 0 && html("ul", null, items));
}

function figures({ traffic, queue, disk, archive }) {
  const figure = (name, value, detail) => html("div.card", null, html("dt", null, name), html("dd", null, value, remark(detail)));
  const { latency } = traffic;
  return [
    figure("Products", `${rounded(traffic.product_rate)}/s`, `${count(traffic.products)} in all`),
    figure("Volume", `${size(traffic.byte_rate)}/s`, `${size(traffic.bytes)} in all`),
    figure("Median latency", duration(latency?.p50), latency && `99% within ${duration(latency.p99)}`),
    figure("The queue holds", duration(queue.products ? queue.held : null), `${size(queue.used)} of ${size(queue.size)}`),
    archive && figure("Archive", size(archive.size), counted(archive.products, "product")),
    figure("Free disk", size(disk.free), `${size(queue.spooled)} spooled`),
  ];
}

function pool({ pool }) {
  const name = (member) => html("strong", null, printable(member.name ?? member.address));
  const columns = [
    ["Member", (member) => [name(member), remark(member.is_self ? "this site" : member.name && member.address)], ".wraps"],
    ["State", (member) => badge(POOL_LEVELS[member.state] ?? "down", member.state)],
    ["Rules", (member) => (member.leading ? "leader" : member.able && "standby")],
    ["Downstreams", (member) => member.downstreams != null && count(member.downstreams), ".number.optional"],
  ];
  return table(columns, pool?.members ?? []);
}

function peers({ peers }) {
  const urgency = (peer) => (peer.state === "up" ? 1 + (peer.role === "reader") : 0);
  const name = (peer) => printable(peer.name ?? peer.address);
  const sorted = peers.toSorted((a, b) => urgency(a) - urgency(b) || name(a).localeCompare(name(b)));
  const about = (peer) => [peer.protocol !== "relay" && peer.protocol, peer.role, peer.name && peer.address];
  const columns = [
    ["Peer", (peer) => [html("strong", null, name(peer)), remark(about(peer).filter(Boolean).join(" · "))], ".wraps"],
    ["State", (peer) => [badge(PEER_LEVELS[peer.state] ?? "down", peer.state), [peer.problem, ...peer.notes].map(remark)], ".wraps"],
    ["In", (peer) => rate(peer.receive_rate), ".number"],
    ["Out", (peer) => rate(peer.send_rate), ".number"],
    ["Lag", (peer) => duration(peer.lag), ".number.optional"],
    ["Round trip", (peer) => duration(peer.round_trip), ".number.optional"],
    ["Clock", (peer) => duration(peer.clock_offset), ".number.optional"],
  ];
  const rest = sorted.length - PEER_ROWS;
  return [
    table(columns, sorted.slice(0, PEER_ROWS), withCode("No peers. Link to one with `relay join` or `relay invite`.")),
    rest > 0 && html("p.empty", null, `And ${count(rest)} more, which relay status lists.`),
  ];
}

function refusals({ refusals, last_refusals: last, time }) {
  const columns = [
    ["Refused or dropped", (reason) => [html("strong", null, reason), remark(last[reason]?.detail)], ".wraps"],
    ["Count", (reason) => count(refusals[reason]), ".number"],
    ["Last", (reason) => ago(last[reason]?.time, time), ".number"],
  ];
  return table(columns, Object.keys(refusals).sort());
}

function gaps({ gaps }) {
  const columns = [
    ["Gap in", (gap) => [html("strong", null, gap.group), remark(`from ${gap.origin}`)], ".wraps"],
    ["Products missed", (gap) => count(gap.count), ".number"],
  ];
  return table(columns, gaps.toSorted((a, b) => b.count - a.count).slice(0, ROWS));
}

function rules({ workers, time }) {
  const columns = [
    ["Rule", (rule) => [html("strong", null, `${rule.file}:${rule.line}`), remark(rule.problem ?? rule.action)], ".wraps"],
    ["Matched", (rule) => count(rule.count), ".number"],
    ["Waiting", (rule) => count(rule.waiting), ".number"],
    ["Failed", (rule) => count(rule.failed), ".number"],
    ["Last", (rule) => ago(rule.last_match, time), ".number.optional"],
  ];
  const worstFirst = (a, b) => b.failed - a.failed || b.waiting - a.waiting || b.count - a.count;
  return table(columns, (workers.actions?.rules ?? []).toSorted(worstFirst).slice(0, ROWS));
}

function workers({ workers }) {
  const state = ({ pid, problem }) => [badge(pid ? "ok" : "down", pid ? "running" : "stopped"), remark(problem)];
  const columns = [
    ["Service", ([name]) => html("strong", null, name)],
    ["State", ([, worker]) => state(worker), ".wraps"],
    ["Restarts", ([, worker]) => count(worker.restarts), ".number"],
  ];
  return table(columns, Object.entries(workers).filter(([name]) => name !== "web"));
}
