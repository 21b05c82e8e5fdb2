import { chosenSpan, showSeries } from "./charts.js";
import { byId, html, show } from "./dom.js";
import { showGroups } from "./groups.js";
import { showSites } from "./map.js";
import { searchGroup, startSearch } from "./search.js";
import { Refusal, ask, every } from "./server.js";
import { showStatus } from "./status.js";
import { clock } from "./words.js";

const failures = new Map();
let lastAnswer = null;
let serverAhead = 0;
const now = () => Date.now() / 1000 + serverAhead;

function showFailures() {
  const [error] = failures.values();
  byId("unreachable").hidden = !error;
  document.body.classList.toggle("stale", Boolean(error));
  if (!error) return;
  const cause = error instanceof Refusal ? error.message : "relayd has stopped, or the way to it is cut.";
  const age = lastAnswer ? ` What is below is from ${clock(lastAnswer)} UTC.` : "";
  show(byId("unreachable"), html("h2", null, "The site cannot be reached."), html("p", null, `${cause}${age} Still trying.`));
  document.title = `Unreachable · ${byId("site").textContent}`;
}

function follow(seconds, path, render) {
  return every(seconds, async () => {
    let answer;
    try {
      answer = await ask(path());
      // The others ask again at once, so that the notice does not outlast the outage.
      if (failures.delete(render)) followers.forEach((again) => setTimeout(again));
      if (!failures.size) lastAnswer = now();
    } catch (error) {
      failures.set(render, error);
    }
    showFailures();
    if (answer) render(answer);
  });
}

function onCaller(caller) {
  show(byId("site"), caller.site);
  byId("sign-in").hidden = caller.local || Boolean(caller.token);
  document.body.classList.toggle("sees-status", caller.status);
  if (!caller.status) document.title = `${caller.site} · relay`;
  if (caller.status && !followsStatus) followStatus();
}

function followStatus() {
  followsStatus = true;
  const span = () => (chosenSpan() > 3600 ? "day" : "hour");
  const series = follow(5, () => `api/series?span=${span()}`, (points) => showSeries(points, now()));
  byId("span").addEventListener("change", series);
  followers.push(series, follow(2, () => "api/status", onStatus), follow(3, () => "api/sites", (sites) => showSites(sites, now())));
}

function onStatus(snapshot) {
  serverAhead = snapshot.time - Date.now() / 1000;
  document.title = `${snapshot.verdict.level === "ok" ? "" : "⚠ "}${snapshot.name} · relay`;
  showStatus(snapshot);
}

let followsStatus = false;
const followers = [
  follow(5, () => "api/caller", onCaller),
  follow(10, () => "api/groups", (groups) => showGroups(groups, now(), searchGroup)),
];
startSearch();
