// The back end: pools, their mdisks, and this node's paths to those.
import { mainAction, rowAction } from "./actions.js";
import { Refusal } from "./api.js";
import { capacityBar, fullness } from "./capacity.js";
import { actionsColumn, numberColumn, sizeColumn, statusColumn, textColumn } from "./columns.js";
import { checkbox, field, input, openTask, select } from "./dialog.js";
import { h } from "./dom.js";
import { number, size } from "./format.js";
import { Table } from "./table.js";
import { throttleAction, throttleColumn, withThrottles } from "./throttles.js";

const EXTENT_MIBS = [16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192];

function mdiskChoice(mdisks) {
  const free = mdisks.filter((mdisk) => mdisk.mode === "unmanaged" && mdisk.status !== "offline");
  if (free.length === 0) throw new Refusal("No mdisk is free. Attach a disk, and then run svcctl detectmdisk.");
  return h("fieldset", {}, h("legend", {}, "Mdisks"),
    free.map((mdisk) => checkbox("mdisk", `${mdisk.name} (${size(mdisk.capacity)})`, mdisk.name)));
}

function makePool(mdisks) {
  openTask({
    title: "New pool",
    fields: [
      field("Name", input("name", { required: true })),
      field("Extent size", select("ext", EXTENT_MIBS.map((mib) => [mib, size(mib * 2 ** 20)])),
        "A vdisk takes whole extents, and a system has about four million."),
      mdiskChoice(mdisks),
    ],
    verb: "Create",
    call: ({ name, ext, all }) => ["mkmdiskgrp", { name, ext, mdisk: all("mdisk").join(":") }],
    done: "The pool is ready.",
  });
}

function growPool(pool, mdisks) {
  openTask({
    title: `Grow ${pool.name}`,
    fields: [mdiskChoice(mdisks)],
    verb: "Add mdisks",
    call: ({ all }) => ["addmdisk", { mdisk: all("mdisk").join(":") }, pool.name],
    done: `${pool.name} has grown.`,
  });
}

export function poolsView() {
  let latestMdisks = [];
  const poolTable = new Table({
    title: "Pools",
    name: "pool",
    pageRows: 10,
    key: (pool) => pool.name,
    empty: "There are no pools yet.",
    tools: [mainAction("New pool", () => makePool(latestMdisks))],
    columns: [
      textColumn("Name", "name", "name"),
      statusColumn(),
      {
        title: "Taken",
        text: (pool) => `${Math.round(fullness(pool))}%`,
        order: fullness,
        cell: (pool) => h("span", { class: "progress" }, capacityBar(pool), `${Math.round(fullness(pool))}%`),
      },
      sizeColumn("Free", "free_capacity"),
      sizeColumn("Capacity", "capacity", "minor"),
      sizeColumn("Promised", "virtual_capacity", "minor"),
      numberColumn("Vdisks", "vdisk_count", "minor"),
      throttleColumn,
      actionsColumn((pool) => [
        rowAction("Grow", pool.name, () => growPool(pool, latestMdisks)),
        throttleAction("mdiskgrp", pool),
      ]),
    ],
  });
  const mdiskTable = new Table({
    title: "Mdisks",
    name: "mdisk",
    pageRows: 10,
    key: (mdisk) => mdisk.name,
    empty: "The node has found no disk. See backend.paths in its configuration.",
    columns: [
      textColumn("Name", "name", "name"),
      statusColumn(),
      { title: "Pool", text: (mdisk) => mdisk.mdisk_grp_name || mdisk.mode },
      sizeColumn("Capacity", "capacity"),
      numberColumn("Paths", "path_count", "minor"),
      textColumn("Controller", "controller_name", "minor"),
      textColumn("UID", "UID", "minor prose"),
    ],
  });
  const pathTable = new Table({
    title: "Paths",
    name: "path",
    pageRows: 10,
    key: (path) => path.path,
    empty: "There are no paths.",
    columns: [
      textColumn("Mdisk", "mdisk_name", "name"),
      statusColumn("state"),
      textColumn("Path", "path", "prose"),
      textColumn("Link", "link", "minor"),
      numberColumn("Share", "share", "minor", (share) => `${share}%`),
      numberColumn("Latency", "latency_us", "minor", (us) => `${number(us / 1000)} ms`),
      numberColumn("Errors", "errors", "minor"),
      textColumn("Last error", "last_error", "prose"),
    ],
  });

  function show({ pools, mdisks, paths, throttles }) {
    latestMdisks = mdisks;
    poolTable.show(withThrottles(pools, throttles, "mdiskgrp"));
    mdiskTable.show(mdisks);
    pathTable.show(paths);
  }

  const calls = {
    pools: ["lsmdiskgrp", { bytes: true }],
    mdisks: ["lsmdisk", { bytes: true }],
    paths: ["lsmdiskpath"],
    throttles: ["lsthrottle"],
  };
  return { content: [poolTable.element, mdiskTable.element, pathTable.element], sources: [{ seconds: 3, calls, show }] };
}
