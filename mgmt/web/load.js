// The charts of lssystemload.
import { Chart } from "./chart.js";
import { h } from "./dom.js";

const bothWays = (field) => ({ Read: field.replace("*", "read"), Write: field.replace("*", "write") });

export const HOST_CHARTS = [
  { title: "Commands", unit: "IOPS", least: 10, series: bothWays("*_iops") },
  { title: "Throughput", unit: "MiB/s", least: 1, series: bothWays("*_mbps") },
  { title: "Latency", unit: "ms", least: 0.1, series: bothWays("*_ms") },
];

export const INNER_CHARTS = [
  { title: "Back end", unit: "MiB/s", least: 1, series: bothWays("mdisk_*_mbps") },
  { title: "Back-end latency", unit: "ms", least: 0.1, series: bothWays("mdisk_*_ms") },
  { title: "Node", unit: "%", least: 100, series: { CPU: "cpu_pc", "Dirty cache": "write_cache_pc" } },
];

export function loadCharts(specs) {
  const charts = specs.map((spec) => new Chart(spec));
  const show = ({ samples }) => charts.forEach((chart) => chart.show(samples));
  return {
    element: h("div", { class: "thirds" }, charts.map((chart) => chart.element)),
    source: { seconds: 2, calls: { samples: ["lssystemload"] }, show },
  };
}
