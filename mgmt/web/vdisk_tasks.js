// The forms that make and change vdisks.
import { Refusal, read } from "./api.js";
import { checkbox, field, input, openTask, select } from "./dialog.js";
import { h } from "./dom.js";
import { size } from "./format.js";

const sizeField = (label, hint) =>
  field(label, h("span", { class: "pair" },
    input("size", { required: true, inputmode: "decimal" }),
    select("unit", [["gb", "GiB"], ["mb", "MiB"], ["tb", "TiB"]], { "aria-label": "Unit" })), hint);

export async function makeVdisk() {
  const { pools } = await read({ pools: ["lsmdiskgrp", { bytes: true }] });
  if (pools.length === 0) throw new Refusal("There is no pool yet. Make one under Pools first.");
  const choices = pools.map((pool) => [pool.name, `${pool.name} (${size(pool.free_capacity)} free)`]);
  openTask({
    title: "New vdisk",
    fields: [
      field("Name", input("name", { required: true })),
      sizeField("Size"),
      field("Pool", select("pool", choices)),
      pools.length > 1 && field("Second copy", select("mirror", [["", "None"], ...choices])),
      checkbox("thin", "Thin: take space only as it is written"),
    ],
    verb: "Create",
    call: ({ name, size, unit, pool, mirror, thin }) =>
      ["mkvolume", { name, size, unit, pool: mirror ? `${pool}:${mirror}` : pool, thin: Boolean(thin) }],
    done: "The vdisk is ready to be mapped.",
  });
}

export function growVdisk(vdisk) {
  openTask({
    title: `Grow ${vdisk.name}`,
    fields: [sizeField("Add", `It has ${size(vdisk.capacity)} now. Hosts can go on using it.`)],
    verb: "Grow",
    call: ({ size, unit }) => ["expandvdisksize", { size, unit }, vdisk.name],
    done: `${vdisk.name} has grown.`,
  });
}

export async function mapVdisk(vdisk) {
  const { hosts, clusters } = await read({ hosts: ["lshost"], clusters: ["lshostcluster"] });
  if (hosts.length + clusters.length === 0) throw new Refusal("There is no host yet. Make one under Hosts first.");
  const choices = [
    ["", "Choose one"],
    ...hosts.map(({ name }) => [`host:${name}`, name]),
    ...clusters.map(({ name }) => [`hostcluster:${name}`, `${name} (host cluster)`]),
  ];
  openTask({
    title: `Map ${vdisk.name}`,
    fields: [
      field("Host", select("target", choices, { required: true })),
      field("LUN", input("scsi", { inputmode: "numeric", placeholder: "The lowest that is free" })),
      vdisk.hosts.length > 0 && checkbox("force", "Share it with the hosts that have it. They must coordinate their writes."),
    ],
    verb: "Map",
    call: ({ target, scsi, force }) => {
      const [kind, name] = (target || "host:").split(":");
      const command = kind === "host" ? "mkvdiskhostmap" : "mkvolumehostclustermap";
      return [command, { [kind]: name, scsi, force: Boolean(force) }, vdisk.name];
    },
    done: `${vdisk.name} is mapped.`,
  });
}

// `mapping` is a row of lsvdiskhostmap.
export function unmapVdisk(mapping) {
  const shared = mapping.mapping_type === "shared";
  const holder = shared ? mapping.host_cluster_name : mapping.host_name;
  openTask({
    title: `Unmap ${mapping.name}`,
    about: `${shared ? "Every host of " : ""}${holder} loses it at once, so unmount it there first. Its data stays.`,
    verb: "Unmap",
    dangerous: true,
    call: () => shared
      ? ["rmvolumehostclustermap", { hostcluster: holder }, mapping.name]
      : ["rmvdiskhostmap", { host: holder }, mapping.name],
    done: `${holder} no longer has ${mapping.name}.`,
  });
}

export function snapshotVdisk(vdisk) {
  const stamp = new Date().toLocaleString("sv").replace(/[-:]/g, "").replace(" ", "-");
  openTask({
    title: `Snapshot ${vdisk.name}`,
    about: "A snapshot is a thin vdisk that keeps the data as it is now.",
    fields: [field("Name", input("name", { required: true, value: `${vdisk.name.slice(0, 47)}-${stamp}` }))],
    verb: "Take snapshot",
    call: ({ name }) => ["mksnapshot", { name }, vdisk.name],
    done: `The snapshot of ${vdisk.name} is taken.`,
  });
}

export async function removeVdisk(name) {
  const { maps } = await read({ maps: ["lsfcmap", { filtervalue: `target_vdisk_name=${name}` }] });
  const command = maps.some((map) => map.copy_rate === "0") ? "rmsnapshot" : "rmvdisk";
  const pattern = name.replaceAll(".", "\\.");
  openTask({
    title: `Remove ${name}`,
    about: "Its data is lost for good.",
    fields: [field(`Type ${name} to confirm`, input("confirmation", { required: true, pattern, title: name }))],
    verb: "Remove",
    dangerous: true,
    call: () => [command, {}, name],
    done: `${name} is removed.`,
  });
}
