// Filters, sorts and shows the results. Only the visible rows are in the document, so any length is quick.
"use strict";

const PAGE_SIZE = 25;
const MAX_PRINTED_ROWS = 1000;
const MAX_REASONS = 12;
const LABEL_FILTERS = ["cell_type", "sample", "contrast"];

/**
 * @typedef {object} TableState
 * @property {Record<string, string>} filters The value of each control by its name. An empty one lets all rows pass.
 * @property {string} sortBy
 * @property {number} sortDirection 1 or -1.
 * @property {number} page
 */

class ResultsTable {
  /** @param {Rows} rows */
  constructor(rows) {
    this.rows = rows;
    this.finder = new GeneFinder(rows);
    this.columns = rows.results.columns.filter((column) => column.shown !== "details");
    this.form = byId("filters", HTMLFormElement);
    /**
     * The rows that pass the filters, in their order.
     * @type {number[]}
     */
    this.passing = [];
    const head = add(byId("head", HTMLTableSectionElement), "tr");
    for (const column of this.columns) {
      const cell = add(head, "th", "", cellClass(column));
      add(cell, "button", column.label, "on-screen").dataset.sortBy = column.name;
      // Chromium does not repeat a header that has buttons on each printed page.
      add(cell, "span", column.label, "on-paper");
    }
    for (const name of LABEL_FILTERS) {
      const select = this.form.elements.namedItem(name);
      if (!(select instanceof HTMLSelectElement)) continue;
      rows.columns.get(name)?.levels.forEach((level, code) => select.add(new Option(String(level), String(code))));
    }
  }

  /**
   * Sets the controls and the rows from `state`, so that the two cannot differ.
   * @param {TableState} state
   */
  show(state) {
    // Until the reader chooses, the table has the significant rows, or else all rows of the genes that were asked for.
    const matches = this.finder.find(state.filters.genes ?? "");
    const usual = matches.length === 0 && this.rows.results.significant.length > 0 ? "significant" : "all";
    /** @type {Record<string, string>} */
    const filters = { ...state.filters, rows: state.filters.rows || usual };
    for (const control of this.form.elements) {
      if (!(control instanceof HTMLSelectElement || control instanceof HTMLTextAreaElement)) continue;
      const value = filters[control.name] ?? "";
      if (control.value !== value) control.value = value;
    }
    const isInScope = this.labelFilter(filters);
    const isWanted = this.resultFilter(filters);
    const listed = this.rows.flags(matches.map((match) => match.rows));
    this.passing = this.rows.all.filter(
      (row) => (matches.length === 0 || listed[row]) && isInScope(row) && isWanted(row),
    );
    this.sort(state);
    this.showReasons(this.finder.explain(matches, this.passing, isInScope));
    this.showRows(state.page * PAGE_SIZE, PAGE_SIZE);
  }

  /** @param {Record<string, string>} filters @returns {(row: number) => boolean} */
  labelFilter(filters) {
    const chosen = LABEL_FILTERS.filter((name) => filters[name]).map((name) => ({
      codes: this.rows.columns.get(name)?.codes ?? [],
      code: Number(filters[name]),
    }));
    return (row) => chosen.every(({ codes, code }) => codes[row] === code);
  }

  /** @param {Record<string, string>} filters @returns {(row: number) => boolean} */
  resultFilter(filters) {
    const pValues = this.rows.columns.get("p_value");
    const isTested = (/** @type {number} */ row) => pValues !== undefined && pValues.codes[row] >= 0;
    const sign = Number(filters.direction ?? "");
    return (row) =>
      (filters.rows !== "significant" || this.rows.isSignificant[row] === 1) &&
      (filters.rows !== "tested" || isTested(row)) &&
      (filters.rows !== "untested" || !isTested(row)) &&
      (sign === 0 || Math.sign(this.rows.number("log2_fold_change", row)) === sign);
  }

  /**
   * Missing values go last in either direction.
   * @param {TableState} state
   */
  sort({ sortBy, sortDirection }) {
    const codes = this.rows.columns.get(sortBy)?.codes;
    if (codes) {
      this.passing.sort((a, b) => Number(codes[a] < 0) - Number(codes[b] < 0) || sortDirection * (codes[a] - codes[b]));
    }
    byId("head", HTMLTableSectionElement).querySelectorAll("th").forEach((cell, k) => {
      const order = sortDirection > 0 ? "ascending" : "descending";
      cell.setAttribute("aria-sort", this.columns[k].name === sortBy ? order : "none");
    });
  }

  /** @param {string[]} sentences */
  showReasons(sentences) {
    const box = byId("reasons", HTMLElement);
    box.replaceChildren();
    for (const sentence of sentences.slice(0, MAX_REASONS)) add(box, "p", sentence);
    if (sentences.length <= MAX_REASONS) return;
    const more = add(box, "details");
    add(more, "summary", `${withCommas(sentences.length - MAX_REASONS)} more without a test`);
    for (const sentence of sentences.slice(MAX_REASONS, MAX_PRINTED_ROWS)) add(more, "p", sentence);
  }

  /** @param {number} first @param {number} count */
  showRows(first, count) {
    const page = this.passing.slice(first, first + count);
    const body = byId("rows", HTMLTableSectionElement);
    body.replaceChildren();
    for (const row of page) {
      const line = add(body, "tr", "", this.rows.isSignificant[row] ? "significant" : "");
      for (const column of this.columns) {
        const text = this.rows.text(column.name, row);
        if (column === this.columns[0]) {
          addGeneButton(add(line, "td"), this.rows, row);
        } else {
          const cell = add(line, "td", text, cellClass(column));
          if (column.name === "status") cell.title = this.rows.results.statuses[text] ?? "";
        }
      }
    }
    const total = this.passing.length;
    const inAll = withCommas(total);
    byId("previous", HTMLButtonElement).disabled = first === 0;
    byId("next", HTMLButtonElement).disabled = first + count >= total;
    byId("download", HTMLButtonElement).disabled = total === 0;
    byId("download", HTMLButtonElement).textContent = `Download ${inAll} row${total === 1 ? "" : "s"} (CSV)`;
    byId("position", HTMLOutputElement).textContent =
      total > 0 ? `Rows ${withCommas(first + 1)} to ${withCommas(first + page.length)} of ${inAll}` : "No rows match";
  }
}

/** @param {Column} column */
function cellClass(column) {
  return `${column.shown}${column.isNumber ? " number" : ""}`;
}
