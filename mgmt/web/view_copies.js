// Copies: the work that is under way, FlashCopy mappings and remote copy relationships.
import { rowAction } from "./actions.js";
import { actionsColumn, numberColumn, sizeColumn, statusColumn, textColumn } from "./columns.js";
import { number, time, words } from "./format.js";
import { badge, progress, statusBadge } from "./parts.js";
import { Table } from "./table.js";
import { removeVdisk } from "./vdisk_tasks.js";
import { NO_WORK, kindOf } from "./work.js";

const progressColumn = (title) =>
  ({ ...numberColumn(title, "progress"), kind: "", cell: (row) => row.progress !== "" && progress(row.progress) });

// With no background copy, a mapping stays "copying" for as long as it is kept.
const isSnapshot = (map) => map.copy_rate === "0" && map.status === "copying";

const sideOf = (relationship, side) => `${relationship[`${side}_vdisk_name`]} on ${relationship[`${side}_cluster_name`]}`;

export function copiesView() {
  const workTable = new Table({
    title: "Under way",
    name: "work",
    pageRows: 10,
    key: (work) => work.work,
    empty: NO_WORK,
    columns: [
      textColumn("Name", "object_name", "name"),
      { title: "Kind", text: kindOf },
      statusColumn(),
      progressColumn("Progress"),
      sizeColumn("Size", "total_capacity", "minor"),
      textColumn("Detail", "detail", "prose"),
    ],
  });
  const mapTable = new Table({
    title: "Snapshots and clones",
    name: "fcmap",
    pageRows: 10,
    key: (map) => map.name,
    empty: "There are no FlashCopy mappings. Take a snapshot under Vdisks.",
    columns: [
      textColumn("Target", "target_vdisk_name", "name"),
      textColumn("Source", "source_vdisk_name"),
      {
        title: "Status",
        text: (map) => (isSnapshot(map) ? "Snapshot" : words(map.status)),
        cell: (map) => (isSnapshot(map) ? badge("good", "Snapshot") : statusBadge(map.status)),
      },
      progressColumn("Copied"),
      { title: "Started", kind: "minor", text: (map) => time(map.start_time) },
      textColumn("Mapping", "name", "minor"),
      actionsColumn((map) => isSnapshot(map) &&
        rowAction("Remove", map.target_vdisk_name, () => removeVdisk(map.target_vdisk_name))),
    ],
  });
  const remoteTable = new Table({
    title: "Remote copy",
    name: "relationship",
    pageRows: 10,
    key: (relationship) => relationship.name,
    empty: "No vdisk is copied to another system.",
    columns: [
      textColumn("Name", "name", "name"),
      statusColumn("state"),
      { title: "Master", kind: "minor", text: (relationship) => sideOf(relationship, "master") },
      { title: "Aux", kind: "minor", text: (relationship) => sideOf(relationship, "aux") },
      textColumn("Primary", "primary", "minor"),
      progressColumn("Progress"),
      numberColumn("Lag", "copy_age_seconds", "", (seconds) => `${number(seconds)} s`),
      textColumn("Detail", "detail", "prose"),
    ],
  });

  function showCopies({ maps, relationships }) {
    mapTable.show(maps.filter((map) => map.rc_controlled !== "yes"));
    remoteTable.show(relationships);
  }

  return {
    content: [workTable.element, mapTable.element, remoteTable.element],
    sources: [
      { seconds: 2, calls: { work: ["lsprogress", { bytes: true }] }, show: ({ work }) => workTable.show(work) },
      { seconds: 3, calls: { maps: ["lsfcmap"], relationships: ["lsrcrelationship"] }, show: showCopies },
    ],
  };
}
