// The system at a glance.
import { capacitySummary } from "./capacity.js";
import { h, update } from "./dom.js";
import { eventSummary } from "./events.js";
import { counted } from "./format.js";
import { healthPanel } from "./health.js";
import { HOST_CHARTS, loadCharts } from "./load.js";
import { card, note } from "./parts.js";
import { picture } from "./picture.js";
import { topology } from "./topology.js";
import { workSummary } from "./work.js";

const PARTS = {
  hosts: ["lshost"],
  logins: ["lshostlogin"],
  nodes: ["lsnode"],
  groups: ["lsiogrp"],
  paths: ["lsmdiskpath"],
  mdisks: ["lsmdisk", { bytes: true }],
  pools: ["lsmdiskgrp", { bytes: true }],
};
const NEWS = { work: ["lsprogress"], events: ["lseventlog", { count: 4 }] };

function inventory({ nodes, hosts, groups, mdisks }) {
  const vdisks = groups.reduce((total, group) => total + Number(group.vdisk_count), 0);
  const counts = { node: nodes.length, host: hosts.length, vdisk: vdisks, mdisk: mdisks.length };
  return Object.entries(counts).map(([noun, count]) => counted(count, noun)).join(" · ");
}

export function overviewView() {
  const health = h("div");
  const [system, capacity, work, events] = Array.from({ length: 4 }, () => h("div", { class: "inside" }, note("Loading…")));
  const charts = loadCharts(HOST_CHARTS);
  let problems = null;
  let parts = null;
  let allProblems = false;

  function toggleProblems() {
    allProblems = !allProblems;
    draw();
  }

  function draw() {
    update(health, healthPanel(problems, parts && inventory(parts), allProblems, toggleProblems));
    if (parts) update(system, picture(topology(parts, problems ?? [])));
  }

  function showParts(replies) {
    parts = replies;
    update(capacity, capacitySummary(parts.pools));
    draw();
  }

  function showNews(replies) {
    update(work, workSummary(replies.work));
    update(events, eventSummary(replies.events));
  }

  function showHealth(latest) {
    problems = latest;
    draw();
  }

  const linked = (title, body, view) => card(title, body, h("a", { class: "quiet", href: `#/${view}` }, `All ${view}`));
  return {
    content: [
      health,
      card("System", system),
      charts.element,
      h("div", { class: "thirds" },
        linked("Capacity", capacity, "pools"), linked("Under way", work, "copies"), linked("Latest events", events, "events")),
    ],
    sources: [{ seconds: 3, calls: PARTS, show: showParts }, { seconds: 4, calls: NEWS, show: showNews }, charts.source],
    showHealth,
  };
}
