// A line chart of the last minutes. The pointer or the arrow keys pick a second to read.
import { h, svg, update } from "./dom.js";
import { number, time } from "./format.js";

const SHORTEST_SECONDS = 60;
const HEIGHT = 100;

// The least of 1, 2, 4, 6, 8 times a power of ten that is not below `value`, so that its half is round too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

const spanText = (seconds) => (seconds < 120 ? `${seconds} s ago` : `${Math.round(seconds / 60)} min ago`);

export class Chart {
  #spec;
  #samples = [];
  #age = null; // Of the sample that is picked.

  // `series` is {label: field}, of two at most. The scale is never shorter than `least`.
  constructor(spec) {
    this.#spec = spec;
    this.element = h("section", { class: "card chart", "aria-label": spec.title });
    this.#draw();
  }

  // One for each second, oldest first.
  show(samples) {
    this.#samples = samples;
    this.#draw();
  }

  #pick(age) {
    this.#age = age === null ? null : Math.max(0, Math.min(age, this.#samples.length - 1));
    this.#draw();
  }

  #onKey(event) {
    const step = { ArrowLeft: 1, ArrowRight: -1, PageUp: 10, PageDown: -10 }[event.key];
    if (!step) return;
    event.preventDefault();
    this.#pick((this.#age ?? 0) + step);
  }

  #draw() {
    const { title, unit, least } = this.#spec;
    const series = Object.entries(this.#spec.series);
    const samples = this.#samples;
    const width = Math.max(SHORTEST_SECONDS, samples.length - 1);
    const left = width - (samples.length - 1);
    const top = roundUp(Math.max(least, ...series.flatMap(([, field]) => samples.map((sample) => sample[field]))));
    const picked = samples.at(-1 - (this.#age ?? 0));

    const lines = series.map(([, field], index) => {
      const points = samples.map((sample, at) => `${left + at},${(HEIGHT * (1 - sample[field] / top)).toFixed(1)}`).join(" ");
      return svg("g", { class: `series${index}` },
        svg("polygon", { points: `${left},${HEIGHT} ${points} ${width},${HEIGHT}` }), svg("polyline", { points }));
    });
    const plot = {
      viewBox: `0 0 ${width} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      tabindex: 0,
      "aria-label": `${title} over time. The arrow keys pick a second.`,
      onkeydown: (event) => this.#onKey(event),
      onpointermove: ({ currentTarget, clientX }) => {
        const box = currentTarget.getBoundingClientRect();
        this.#pick(Math.round((width * (box.right - clientX)) / box.width));
      },
      onpointerleave: () => this.#pick(null),
      onblur: () => this.#pick(null),
    };
    const readings = series.map(([label, field], index) =>
      h("span", { class: `key series${index}` }, label, h("strong", {}, picked ? number(picked[field]) : "–")));
    update(this.element,
      h("header", {}, h("h2", {}, title, h("small", {}, unit)), h("p", { class: "legend" }, readings)),
      h("div", { class: "plot" },
        h("div", { class: "scale", "aria-hidden": "true" }, [top, top / 2, 0].map((value) => h("span", {}, number(value)))),
        svg("svg", plot,
          svg("path", { class: "rules", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${width}`).join("") }), lines,
          this.#age !== null && svg("path", { class: "cursor", d: `M${width - this.#age} 0V${HEIGHT}` })),
        h("div", { class: "span" }, h("span", {}, spanText(width)),
          h("span", {}, this.#age !== null && picked ? time(picked.sample_time) : "now"))));
  }
}
