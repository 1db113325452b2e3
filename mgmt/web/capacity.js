// How full pools are.
import { h } from "./dom.js";
import { counted, size } from "./format.js";
import { bar, note } from "./parts.js";

const POOLS_SHOWN = 4;

// In percent: what vdisks have taken, whether or not they have written to it.
export const fullness = (pool) => (Number(pool.capacity) ? 100 * (1 - pool.free_capacity / pool.capacity) : 0);

export function capacityBar(pool) {
  const used = Math.min(fullness(pool), (100 * pool.used_capacity) / pool.capacity || 0);
  return bar(`${Math.round(fullness(pool))}% taken`, [["used", used], ["reserved", fullness(pool) - used]]);
}

// The total, and the fullest pools.
export function capacitySummary(pools) {
  if (pools.length === 0) return note("There are no pools yet.");
  const sum = (field) => pools.reduce((total, pool) => total + Number(pool[field]), 0);
  const fullest = pools.toSorted((one, other) => fullness(other) - fullness(one)).slice(0, POOLS_SHOWN);
  const item = (pool) =>
    h("li", {}, h("b", {}, pool.name), h("span", {}, `${size(pool.free_capacity)} free of ${size(pool.capacity)}`),
      capacityBar(pool));
  return [
    h("p", { class: "headline" }, h("strong", {}, size(sum("free_capacity"))),
      ` free of ${size(sum("capacity"))} in ${counted(pools.length, "pool")}`),
    h("ul", { class: "gauges" }, fullest.map(item)),
    h("p", { class: "legend" }, h("span", { class: "key used" }, "Used"), h("span", { class: "key reserved" }, "Reserved"),
      h("span", {}, `${size(sum("virtual_capacity"))} promised`)),
  ];
}
