// Line drawings on a grid of 20 by 20. Each level of health has a shape of its own.
import { svg } from "./dom.js";

const RING = "M10 2.5a7.5 7.5 0 1 0 0 15a7.5 7.5 0 1 0 0-15";
const SHAPES = {
  good: `${RING}M6.8 10.2l2.2 2.2l4.2-4.6`,
  idle: `${RING}M7 10h6`,
  busy: `${RING}M10 6v4l2.6 1.6`,
  warning: "M10 2.8l8 14H2zM10 8v4M10 14.3v.1",
  critical: "M6.8 2.3h6.4l4.5 4.5v6.4l-4.5 4.5H6.8l-4.5-4.5V6.8zM7.3 7.3l5.4 5.4M12.7 7.3l-5.4 5.4",
  overview: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z",
  vdisks: "M4 5a6 2.3 0 1 0 12 0a6 2.3 0 1 0-12 0v10a6 2.3 0 0 0 12 0V5M4 10a6 2.3 0 0 0 12 0",
  hosts: "M3 4h14v9H3zM7 17h6M10 13v4",
  pools: "M10 3l8 4l-8 4l-8-4zM2 10.5l8 4l8-4M2 14l8 4l8-4",
  copies: "M7 7h10v10H7zM13 4V3H3v10h1",
  performance: "M2 11h3l2.5-7l4.5 12l2.5-6H18",
  events: "M7 5h10M7 10h10M7 15h10M3.3 5h.1M3.3 10h.1M3.3 15h.1",
  refresh: "M16.5 10a6.5 6.5 0 1 1-2-4.7L16.5 7M16.5 3v4h-4",
  theme: "M16.5 12A7 7 0 1 1 8 3.5A6 6 0 0 0 16.5 12z",
  leave: "M8 3H4v14h4M8 10h9M14 7l3 3l-3 3",
  key: "M3 13a4 4 0 1 0 8 0a4 4 0 1 0-8 0M10 10l7-7M14.5 5.5l2 2",
  add: "M10 4v12M4 10h12",
};

export const icon = (name, attributes = {}) =>
  svg("svg", { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true", ...attributes }, svg("path", { d: SHAPES[name] }));
