// The kinds of column that several tables have. See table.js.
import { h } from "./dom.js";
import { number, size, words } from "./format.js";
import { statusBadge } from "./parts.js";

export const textColumn = (title, field, kind) => ({ title, kind, text: (row) => row[field] });

export const statusColumn = (field = "status") =>
  ({ title: "Status", text: (row) => words(row[field]), cell: (row) => statusBadge(row[field]) });

export const numberColumn = (title, field, kind = "", format = number) => ({
  title,
  kind: `number ${kind}`,
  text: (row) => (row[field] === "" ? "" : format(Number(row[field]))),
  order: (row) => Number(row[field]),
});

export const sizeColumn = (title, field, kind) => numberColumn(title, field, kind, size);

export const actionsColumn = (buttons) =>
  ({ title: h("span", { class: "unseen" }, "Actions"), kind: "actions", cell: buttons });
