// Small pieces that several views show.
import { h, svg } from "./dom.js";
import { words } from "./format.js";
import { icon } from "./icons.js";

// From best to worst.
export const LEVELS = ["good", "idle", "busy", "warning", "critical"];

export const worst = (levels) => LEVELS.findLast((level) => levels.includes(level)) ?? "good";

const STATUSES = {
  good: ["online", "active", "done", "idle_or_copied", "consistent_synchronized", "consistent_copying"],
  busy: ["running", "copying", "preparing", "prepared", "stopping", "adding", "deleting", "inconsistent_copying"],
  idle: ["standby", "idling"],
  critical: ["offline", "failed", "excluded"],
};

// A status that is not known here is worth a look.
export const levelOf = (status) => LEVELS.find((level) => STATUSES[level]?.includes(status)) ?? "warning";

export const badge = (level, text) => h("span", { class: `badge ${level}` }, icon(level), text);

export const statusBadge = (status) => badge(levelOf(status), words(status));

// A host that is switched off is no fault of the system's.
export const hostState = (host) =>
  host.status === "offline" ? ["idle", "Not logged in"] : [levelOf(host.status), words(host.status)];

export const card = (title, body, ...tools) =>
  h("section", { class: "card", "aria-label": title },
    h("header", {}, h("h2", {}, title), h("div", { class: "tools" }, tools)), body);

export const note = (text) => h("p", { class: "note" }, text);

// Percentages, each with its class, laid end to end.
export function bar(label, segments) {
  let start = 0;
  const rectangles = segments.map(([kind, percent]) => {
    const rectangle = svg("rect", { class: kind, x: `${start}%`, width: `${Math.max(percent, 0)}%`, height: "100%" });
    start += percent;
    return rectangle;
  });
  return svg("svg", { class: "bar", role: "img", "aria-label": label }, rectangles);
}

export const progress = (percent) =>
  h("span", { class: "progress" }, bar(`${percent}% done`, [["used", Number(percent)]]), `${percent}%`);

// The address of a view, with one of its tables searched for `text`.
export const addressOf = (view, table, text) => `#/${view}?${new URLSearchParams({ [table]: text })}`;
