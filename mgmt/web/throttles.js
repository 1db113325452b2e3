// Showing and setting the throttle of a vdisk, host or pool.
import { rowAction } from "./actions.js";
import { field, input, openTask } from "./dialog.js";
import { limits } from "./format.js";

// Gives each of `objects` its row of lsthrottle, if it has one. `type` is as in mkthrottle.
export function withThrottles(objects, throttles, type) {
  const own = throttles.filter((throttle) => throttle.throttle_type === type);
  const byId = new Map(own.map((throttle) => [throttle.object_id, throttle]));
  return objects.map((object) => ({ ...object, throttle: byId.get(object.id) }));
}

export const throttleColumn = { title: "Limit", kind: "minor", text: (row) => limits(row.throttle) };

function setThrottle(type, { name, throttle }) {
  const limit = (option, value) => input(option, { inputmode: "numeric", placeholder: "No limit", value });
  openTask({
    title: `Throttle ${name}`,
    about: throttle && "Empty both fields to remove the throttle.",
    fields: [
      field("Commands a second (IOPS)", limit("iops", throttle?.IOPs_limit)),
      field("MiB a second", limit("bandwidth", throttle?.bandwidth_limit_MB)),
    ],
    verb: "Apply",
    call: ({ iops, bandwidth }) => {
      if (!throttle) return ["mkthrottle", { type, [type]: name, iops, bandwidth }];
      if (!iops && !bandwidth) return ["rmthrottle", {}, throttle.throttle_name];
      return ["chthrottle", { iops: iops || "0", bandwidth: bandwidth || "0" }, throttle.throttle_name];
    },
    done: `The limits of ${name} have changed.`,
  });
}

export const throttleAction = (type, object) => rowAction("Throttle", object.name, () => setThrottle(type, object));
