// The rows of lseventlog.
import { h } from "./dom.js";
import { capitalized, time } from "./format.js";
import { icon } from "./icons.js";
import { note } from "./parts.js";

export const isOpen = (event) => event.status === "alert" && event.fixed === "no";

// Its level, and a word for it.
export function eventState(event) {
  if (isOpen(event)) return ["warning", "Alert"];
  return event.fixed === "yes" ? ["good", "Fixed"] : ["idle", capitalized(event.status)];
}

export function eventSummary(events) {
  const item = (event) => {
    const [level, word] = eventState(event);
    return h("li", { class: level, "data-key": event.sequence_number }, icon(level),
      h("span", { title: event.description }, capitalized(event.description)),
      h("small", {}, [word, event.object_name, time(event.last_timestamp)].filter(Boolean).join(" · ")));
  };
  return events.length ? h("ul", { class: "timeline" }, events.toReversed().map(item)) : note("Nothing has happened yet.");
}
