// A list with search, sorting and pages. Only one page is ever in the document.
import { h, update } from "./dom.js";
import { number } from "./format.js";
import { card, note } from "./parts.js";

const collator = new Intl.Collator("en", { numeric: true });

// A column is {title, text, cell, order, kind}. `text(row)` is searched, and shown unless there is a `cell(row)`.
// One with `order(row)` is sorted by that number. `kind` holds its classes.
export class Table {
  #rows = null;
  #matches = [];
  #texts = new WeakMap();
  #sorted = null;
  #descending = false;
  #page = 0;
  #spec;
  #search;
  #count = h("small");
  #body = h("div", { class: "listing" }, note("Loading…"));

  // `name` is the table's parameter in the address, which holds its first search.
  constructor({ title, name, tools = [], pageRows = 25, ...spec }) {
    this.#spec = { title, pageRows, ...spec };
    const oninput = () => this.#filter(0);
    const value = new URLSearchParams(location.hash.split("?")[1]).get(name);
    this.#search = h("input", { type: "search", placeholder: "Search", "aria-label": `Search ${title}`, value, oninput });
    this.element = card(title, this.#body, this.#search, tools);
    this.element.querySelector("h2").append(this.#count);
  }

  show(rows) {
    this.#rows = rows;
    update(this.#count, rows.length > 0 && number(rows.length));
    this.#sort();
    this.#filter(this.#page);
  }

  #sort() {
    const column = this.#sorted;
    if (!column) return;
    const compare = column.order
      ? (one, other) => column.order(one) - column.order(other)
      : (one, other) => collator.compare(column.text(one), column.text(other));
    this.#rows = this.#rows.toSorted(this.#descending ? (one, other) => compare(other, one) : compare);
  }

  #sortBy(column) {
    this.#descending = column === this.#sorted && !this.#descending;
    this.#sorted = column;
    this.#sort();
    this.#filter(0);
  }

  #textOf(row) {
    if (!this.#texts.has(row)) {
      const texts = this.#spec.columns.map((column) => column.text?.(row) ?? "");
      this.#texts.set(row, texts.join("\n").toLowerCase());
    }
    return this.#texts.get(row);
  }

  #filter(page) {
    if (!this.#rows) return;
    const terms = this.#search.value.toLowerCase().match(/\S+/g) ?? [];
    this.#matches = this.#rows.filter((row) => terms.every((term) => this.#textOf(row).includes(term)));
    this.#turnTo(page);
  }

  #turnTo(page) {
    const { title, columns, key, empty, pageRows } = this.#spec;
    const total = this.#matches.length;
    if (total === 0) return update(this.#body, note(this.#rows.length ? "Nothing matches the search." : empty));
    const last = Math.ceil(total / pageRows) - 1;
    this.#page = Math.max(0, Math.min(page, last));
    const first = this.#page * pageRows;
    const rows = this.#matches.slice(first, first + pageRows);
    const cells = (row) => columns.map(({ kind, cell, text }) => h("td", { class: kind }, (cell ?? text)(row)));
    // A disabled button would drop the keyboard's focus.
    const turner = (text, to) =>
      h("button", { "aria-disabled": String(to < 0 || to > last), onclick: () => this.#turnTo(to) }, text);
    update(this.#body,
      h("div", { class: "scroller" },
        h("table", { "aria-label": title },
          h("thead", {}, h("tr", {}, columns.map((column) => this.#heading(column)))),
          h("tbody", {}, rows.map((row) => h("tr", { "data-key": key(row) }, cells(row)))))),
      last > 0 && h("footer", {},
        h("span", { role: "status" }, `${number(first + 1)}–${number(first + rows.length)} of ${number(total)}`),
        turner("Previous", this.#page - 1), turner("Next", this.#page + 1)));
  }

  #heading(column) {
    const direction = column === this.#sorted && (this.#descending ? "descending" : "ascending");
    return h("th", { scope: "col", class: column.kind, "aria-sort": direction },
      column.text ? h("button", { onclick: () => this.#sortBy(column) }, column.title) : column.title);
  }
}
