// The dialog that shows one vdisk, with its copies and its hosts.
import { rowAction } from "./actions.js";
import { read } from "./api.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { limits, size } from "./format.js";
import { badge, note, statusBadge } from "./parts.js";
import { removeVdisk, unmapVdisk } from "./vdisk_tasks.js";

const copyItem = (copy) =>
  h("li", {},
    h("span", {}, copy.mdisk_grp_name, copy.se_copy === "yes" && `, thin, ${size(copy.used_capacity)} used`),
    copy.status === "online" && copy.sync === "no" ? badge("warning", "Out of sync") : statusBadge(copy.status));

export async function showVdisk(name) {
  const { details: [vdisk, ...copies], mappings } = await read({
    details: ["lsvdisk", { bytes: true }, name],
    mappings: ["lsvdiskhostmap", {}, name],
  });
  const instead = (task) => () => {
    dialog.close();
    return task();
  };
  const facts = {
    Status: statusBadge(vdisk.status),
    Size: size(vdisk.capacity),
    UID: h("code", {}, vdisk.vdisk_UID),
    "I/O group": vdisk.IO_group_name,
    Cache: vdisk.cache === "none" ? "None" : `${size(vdisk.dirty_capacity)} not yet on the back end`,
    Limit: limits(vdisk) || "None",
  };
  const mappingItem = (mapping) =>
    h("li", {}, h("span", {}, `${mapping.host_name}, LUN ${mapping.SCSI_id}`),
      rowAction("Unmap", `from ${mapping.host_name}`, instead(() => unmapVdisk(mapping))));
  const dialog = openDialog(name, [
    h("dl", { class: "facts" }, Object.entries(facts).map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)])),
    h("h3", {}, "Copies"),
    h("ul", { class: "rows" }, copies.map(copyItem)),
    h("h3", {}, "Hosts"),
    mappings.length ? h("ul", { class: "rows" }, mappings.map(mappingItem)) : note("It is not mapped."),
    h("footer", {},
      rowAction("Remove", name, instead(() => removeVdisk(name))),
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Close")),
  ]);
}
