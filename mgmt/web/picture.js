// Draws what topology.js describes. A broken part differs in shape and in words, as well as in colour.
import { h, svg } from "./dom.js";
import { icon } from "./icons.js";
import { note } from "./parts.js";

const ROW_PIXELS = 56; // As in figures.css.

const boxItem = ({ id, name, level, text, address, hint }) =>
  h("li", { "data-key": id },
    h("a", { class: `box ${level}`, href: address, title: [name, text, hint].filter(Boolean).join("\n") },
      icon(level), h("b", {}, name), h("small", {}, text)));

export function picture({ columns, wires }) {
  const rows = Math.max(1, ...columns.map((column) => column.boxes.length));
  const height = rows * ROW_PIXELS;
  const middleOf = (column, row) => ((rows - column.boxes.length) / 2 + row + 0.5) * ROW_PIXELS;

  function gap(index) {
    const ends = wires[index].map(({ from, to, level }) =>
      ({ level, start: middleOf(columns[index], from), end: middleOf(columns[index + 1], to) }));
    const cross = ({ start, end }) =>
      svg("svg", { x: "50%", y: (start + end) / 2, class: "cut" },
        svg("circle", { r: 7 }), svg("path", { d: "M-2.5-2.5l5 5M2.5-2.5l-5 5" }));
    return svg("svg", { class: "wires", height, "aria-hidden": "true" },
      svg("svg", { viewBox: `0 0 2 ${height}`, preserveAspectRatio: "none" },
        ends.map(({ level, start, end }) =>
          svg("path", { class: `wire ${level}`, d: `M0 ${start}C1 ${start} 1 ${end} 2 ${end}` }))),
      ends.filter(({ level }) => level === "critical").map(cross));
  }

  return h("div", { class: "picture" }, columns.map(({ title, boxes }, index) => [
    h("div", { class: "column" }, h("h3", {}, title),
      boxes.length ? h("ul", { "aria-label": title }, boxes.map(boxItem)) : note("None yet")),
    index < wires.length && gap(index),
  ]));
}
