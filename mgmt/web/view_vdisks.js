// The list of vdisks, with the daily tasks.
import { mainAction, rowAction, starter } from "./actions.js";
import { actionsColumn, sizeColumn, statusColumn } from "./columns.js";
import { h } from "./dom.js";
import { few } from "./format.js";
import { Table } from "./table.js";
import { throttleAction, throttleColumn, withThrottles } from "./throttles.js";
import { showVdisk } from "./vdisk_details.js";
import { growVdisk, makeVdisk, mapVdisk, snapshotVdisk } from "./vdisk_tasks.js";

const traits = (vdisk) => [
  vdisk.se_copy_count !== "0" && "thin",
  vdisk.type === "image" && "image",
  vdisk.copy_count !== "1" && "mirrored",
  vdisk.fc_map_count !== "0" && "FlashCopy",
  vdisk.RC_name && "remote copy",
].filter(Boolean);

export function vdisksView() {
  const table = new Table({
    title: "Vdisks",
    name: "vdisk",
    key: (vdisk) => vdisk.vdisk_UID,
    empty: "There are no vdisks yet.",
    tools: [mainAction("New vdisk", makeVdisk)],
    columns: [
      {
        title: "Name",
        kind: "name",
        text: (vdisk) => vdisk.name,
        cell: ({ name }) => h("button", { class: "link", onclick: starter(() => showVdisk(name)) }, name),
      },
      statusColumn(),
      sizeColumn("Size", "capacity"),
      { title: "Pool", kind: "minor", text: (vdisk) => (vdisk.copy_count === "1" ? vdisk.mdisk_grp_name : "two copies") },
      {
        title: "Kind",
        kind: "minor",
        text: (vdisk) => traits(vdisk).join(" "),
        cell: (vdisk) => traits(vdisk).map((trait) => h("span", { class: "tag" }, trait)),
      },
      { title: "Hosts", kind: "minor", text: (vdisk) => vdisk.hosts.join(" "), cell: (vdisk) => few(vdisk.hosts) },
      throttleColumn,
      actionsColumn((vdisk) => [
        rowAction("Grow", vdisk.name, () => growVdisk(vdisk)),
        rowAction("Map", vdisk.name, () => mapVdisk(vdisk)),
        rowAction("Snapshot", vdisk.name, () => snapshotVdisk(vdisk)),
        throttleAction("vdisk", vdisk),
      ]),
    ],
  });

  function show({ vdisks, mappings, throttles }) {
    const byVdisk = Map.groupBy(mappings, (mapping) => mapping.id);
    for (const vdisk of vdisks) vdisk.hosts = (byVdisk.get(vdisk.id) ?? []).map((mapping) => mapping.host_name);
    table.show(withThrottles(vdisks, throttles, "vdisk"));
  }

  const calls = { vdisks: ["lsvdisk", { bytes: true }], mappings: ["lsvdiskhostmap"], throttles: ["lsthrottle"] };
  return { content: table.element, sources: [{ seconds: 5, calls, show }] };
}
