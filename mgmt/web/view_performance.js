// The system's load, and who causes it.
import { numberColumn, textColumn } from "./columns.js";
import { HOST_CHARTS, INNER_CHARTS, loadCharts } from "./load.js";
import { Table } from "./table.js";

const percent = (value) => `${value}%`;

export function performanceView() {
  const charts = loadCharts([...HOST_CHARTS, ...INNER_CHARTS]);
  const table = new Table({
    title: "Busiest now",
    name: "busiest",
    key: (row) => `${row.type} ${row.name}`,
    empty: "No node has answered.",
    columns: [
      textColumn("Name", "name", "name"),
      textColumn("Kind", "type"),
      numberColumn("IOPS", "iops"),
      numberColumn("MiB/s", "mbps"),
      numberColumn("Mean ms", "ms"),
      numberColumn("99th percentile ms", "p99_ms", "minor"),
      numberColumn("Writes", "write_pc", "minor", percent),
      numberColumn("Cache hits", "hit_pc", "minor", percent),
      numberColumn("Throttled", "throttled_pc", "minor", percent),
    ],
  });
  return {
    content: [charts.element, table.element],
    sources: [charts.source, { seconds: 4, calls: { busiest: ["top"] }, show: ({ busiest }) => table.show(busiest) }],
  };
}
