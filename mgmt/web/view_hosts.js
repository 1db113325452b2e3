// Hosts, and the initiators that knock without being one.
import { mainAction, rowAction } from "./actions.js";
import { actionsColumn, numberColumn, textColumn } from "./columns.js";
import { field, input, openTask, select } from "./dialog.js";
import { h } from "./dom.js";
import { few, time } from "./format.js";
import { addressOf, badge, hostState } from "./parts.js";
import { Table } from "./table.js";
import { throttleAction, throttleColumn, withThrottles } from "./throttles.js";

function makeHost(candidate) {
  const protocols = [["iscsiname", "iSCSI or iSER"], ["srpid", "SRP"]];
  openTask({
    title: "New host",
    fields: [
      field("Name", input("name", { required: true })),
      field("Protocol", select("option", candidate?.protocol === "srp" ? protocols.toReversed() : protocols)),
      field("Ports", input("ports", { required: true, value: candidate?.name }),
        "Initiator names (IQNs) or SRP port IDs, with commas between them."),
    ],
    verb: "Create",
    call: ({ name, option, ports }) => ["mkhost", { name, [option]: ports }],
    done: "The host can log in now.",
  });
}

export function hostsView() {
  const hostTable = new Table({
    title: "Hosts",
    name: "host",
    key: (host) => host.name,
    empty: "There are no hosts yet.",
    tools: [mainAction("New host", makeHost)],
    columns: [
      textColumn("Name", "name", "name"),
      { title: "Status", text: (host) => hostState(host)[1], cell: (host) => badge(...hostState(host)) },
      numberColumn("Ports", "port_count", "minor"),
      { title: "Logged in to", kind: "minor", text: (host) => few(host.nodes) },
      textColumn("Host cluster", "host_cluster_name", "minor"),
      throttleColumn,
      actionsColumn((host) => [
        h("a", { class: "quiet", href: addressOf("vdisks", "vdisk", host.name), "aria-label": `Vdisks of ${host.name}` }, "Vdisks"),
        throttleAction("host", host),
      ]),
    ],
  });
  const candidateTable = new Table({
    title: "Unknown initiators",
    name: "initiator",
    pageRows: 10,
    key: (candidate) => candidate.name,
    empty: "No unknown initiator has tried to log in.",
    columns: [
      textColumn("Name", "name", "prose"),
      textColumn("Address", "address", "minor"),
      numberColumn("Attempts", "attempts", "minor"),
      { title: "Last seen", kind: "minor", text: (candidate) => time(candidate.last_timestamp) },
      actionsColumn((candidate) => rowAction("Make host", `of ${candidate.name}`, () => makeHost(candidate))),
    ],
  });

  function show({ hosts, logins, throttles, candidates }) {
    const byHost = Map.groupBy(logins, (login) => login.host_id);
    for (const host of hosts) host.nodes = [...new Set(byHost.get(host.id)?.map((login) => login.node_name))];
    hostTable.show(withThrottles(hosts, throttles, "host"));
    candidateTable.show(candidates);
  }

  const calls = { hosts: ["lshost"], logins: ["lshostlogin"], throttles: ["lsthrottle"], candidates: ["lshostcandidate"] };
  return { content: [hostTable.element, candidateTable.element], sources: [{ seconds: 3, calls, show }] };
}
