// What the picture of the system shows: columns of boxes, and the wires between neighbouring columns.
// A box is {id, name, level, text, address, hint}, and a wire {from, to, level}.
import { fullness } from "./capacity.js";
import { counted, size, words } from "./format.js";
import { LEVELS, addressOf, hostState, levelOf, worst } from "./parts.js";

const MOST_BOXES = 6;
const MORE = " more"; // No object's name starts with a space.

const rank = (box) => LEVELS.indexOf(box.level);
const isBroken = (path) => ["warning", "critical"].includes(levelOf(path.state));
// Paths that share a cable fail together, so they share a box.
const linkOf = (path) => path.link || "Direct";

function linkBox([link, paths]) {
  const broken = paths.filter(isBroken);
  const whole = broken.length === paths.length;
  return {
    id: link,
    name: link,
    level: broken.length === 0 ? "good" : whole ? "critical" : "warning",
    text: `${broken.length && !whole ? `${broken.length} of ` : ""}${counted(paths.length, "path")} ${broken.length ? "down" : "up"}`,
    hint: broken.slice(0, MOST_BOXES).map((path) => `${path.path}: ${path.last_error}`).join("\n"),
    address: addressOf("pools", "path", paths[0].link),
  };
}

// An object that is online may still have a problem, as a pool that is nearly full has.
function objectBox(type, { name, status }, text, address, problems) {
  const named = problems.get(`${type} ${name}`)?.map((problem) => problem.severity) ?? [];
  const box = { id: name, name, address, level: levelOf(status), text: status === "online" ? text : words(status) };
  return status === "online" ? { ...box, level: worst(named) } : box;
}

function hostBox(host, hurt) {
  const [level, text] = host.status !== "offline" && hurt.has(host.name) ? ["warning", "Affected"] : hostState(host);
  return { id: host.name, name: host.name, level, text, address: addressOf("hosts", "host", host.name) };
}

// A long column keeps its worst boxes, and one for all the others.
function folded({ title, view, boxes }) {
  if (boxes.length <= MOST_BOXES) return { title, boxes };
  const interest = (box) => (box.level === "idle" ? -1 : rank(box));
  const kept = new Set(boxes.toSorted((one, other) => interest(other) - interest(one)).slice(0, MOST_BOXES - 1));
  const others = boxes.filter((box) => !kept.has(box));
  const level = worst(others.map((box) => box.level));
  const troubled = others.filter((box) => rank(box) >= LEVELS.indexOf("warning")).length;
  const text = troubled ? `${troubled} in trouble` : "None in trouble";
  const more = { id: MORE, name: `${others.length} more`, level, text, address: `#/${view}` };
  return { title, boxes: [...boxes.filter((box) => kept.has(box)), more] };
}

// By the rows of the boxes that they join. Of wires that coincide, the worst is kept.
function placed(wires, left, right) {
  const rowOf = ({ boxes }, id) => boxes.findIndex((box) => box.id === id || box.id === MORE);
  const rows = wires.map(({ from, to, level }) => ({ from: rowOf(left, from), to: rowOf(right, to), level }));
  const bundles = Map.groupBy(rows.filter(({ from, to }) => from >= 0 && to >= 0), ({ from, to }) => `${from} ${to}`);
  return [...bundles.values()]
    .map((bundle) => ({ ...bundle[0], level: worst(bundle.map((wire) => wire.level)) }))
    .sort((one, other) => rank(one) - rank(other));
}

export function topology({ hosts, logins, nodes, paths, mdisks, pools }, problems) {
  const byObject = Map.groupBy(problems, (problem) => `${problem.object_type} ${problem.object_name}`);
  const hurt = new Set(problems.filter(({ severity }) => severity === "critical").flatMap(({ hosts }) => hosts.split(",")));
  const here = nodes.find((node) => node.config_node === "yes")?.name;
  const links = [...Map.groupBy(paths, linkOf)].map(linkBox);
  const nodeBox = (node) => objectBox("node", node, `Online in ${node.IO_group_name}`, "#/events", byObject);
  const mdiskBox = (mdisk) => objectBox("mdisk", mdisk, `${size(mdisk.capacity)}${mdisk.mdisk_grp_name ? "" : ", unmanaged"}`,
    addressOf("pools", "mdisk", mdisk.name), byObject);
  const poolBox = (pool) => objectBox("mdiskgrp", pool, `${Math.round(fullness(pool))}% of ${size(pool.capacity)}`,
    addressOf("pools", "pool", pool.name), byObject);

  const columns = [
    { title: "Hosts", view: "hosts", boxes: hosts.map((host) => hostBox(host, hurt)) },
    { title: "Nodes", view: "events", boxes: nodes.map(nodeBox) },
    { title: nodes.length > 1 ? `Paths of ${here}` : "Paths", view: "pools", boxes: links },
    { title: "Mdisks", view: "pools", boxes: mdisks.map(mdiskBox) },
    { title: "Pools", view: "pools", boxes: pools.map(poolBox) },
  ].map(folded);
  const wires = [
    logins.map((login) => ({ from: login.host_name, to: login.node_name, level: "good" })),
    links.map((link) => ({ from: here, to: link.id, level: link.level === "critical" ? "critical" : "good" })),
    paths.map((path) => ({ from: linkOf(path), to: path.mdisk_name, level: isBroken(path) ? "critical" : "good" })),
    mdisks.filter((mdisk) => mdisk.mdisk_grp_name).map((mdisk) =>
      ({ from: mdisk.name, to: mdisk.mdisk_grp_name, level: mdisk.status === "offline" ? "critical" : "good" })),
  ];
  return { columns, wires: wires.map((list, index) => placed(list, columns[index], columns[index + 1])) };
}
