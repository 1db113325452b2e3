// The node's event log, newest first.
import { rowAction } from "./actions.js";
import { actionsColumn, numberColumn, textColumn } from "./columns.js";
import { openTask } from "./dialog.js";
import { h } from "./dom.js";
import { eventState, isOpen } from "./events.js";
import { time } from "./format.js";
import { badge } from "./parts.js";
import { Table } from "./table.js";

function markFixed(event) {
  openTask({
    title: "Mark the alert as fixed",
    about: event.description,
    verb: "Mark fixed",
    call: () => ["cheventlog", { fix: event.sequence_number }],
    done: "The alert is marked as fixed.",
  });
}

export function eventsView() {
  let latest = [];
  const redraw = () => table.show(onlyOpen.checked ? latest.filter(isOpen) : latest);
  const onlyOpen = h("input", { type: "checkbox", onchange: redraw });
  const table = new Table({
    title: "Events",
    name: "event",
    key: (event) => event.sequence_number,
    empty: "There are none.",
    tools: [h("label", { class: "check" }, onlyOpen, "Open alerts only")],
    columns: [
      { title: "Node's time", text: (event) => time(event.last_timestamp) },
      { title: "Status", text: (event) => eventState(event)[1], cell: (event) => badge(...eventState(event)) },
      textColumn("Code", "event_id", "minor"),
      { title: "Object", kind: "minor", text: (event) => event.object_name && `${event.object_type} ${event.object_name}` },
      textColumn("What happened", "description", "prose"),
      numberColumn("Times", "event_count", "minor"),
      actionsColumn((event) =>
        isOpen(event) && rowAction("Mark fixed", event.sequence_number, () => markFixed(event), "Service")),
    ],
  });

  function show({ events }) {
    latest = events.toReversed();
    redraw();
  }

  return { content: table.element, sources: [{ seconds: 3, calls: { events: ["lseventlog"] }, show }] };
}
