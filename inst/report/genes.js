// Finds the genes that a reader typed or pasted, and says in words what became of each.
"use strict";

/** @typedef {{word: string, rows: number[], isExact: boolean}} Match */

class GeneFinder {
  /** @param {Rows} rows */
  constructor(rows) {
    this.rows = rows;
    /**
     * Each id and symbol, in lower case, with its rows.
     * @type {Map<string, number[]>}
     */
    this.index = new Map();
    for (const name of ["target", "symbol"]) {
      const column = rows.columns.get(name);
      if (!column) continue;
      const lists = column.levels.map((level) => {
        const key = String(level).toLowerCase();
        const list = this.index.get(key) ?? [];
        this.index.set(key, list);
        return list;
      });
      column.codes.forEach((code, row) => lists[code]?.push(row));
    }
    this.unlisted = new Set(rows.results.unlisted.map((name) => name.toLowerCase()));
    this.omitted = new Set(rows.results.omitted.map((name) => name.toLowerCase()));
  }

  /** @param {string} word */
  isKnown(word) {
    return [this.index, this.unlisted, this.omitted].some((names) => names.has(word.toLowerCase()));
  }

  /**
   * Text is cut at lines, then at commas and the like, then at spaces, but a piece that is a name stays whole.
   * A single word that is no name stands for all genes that start with it.
   * @param {string} text @returns {Match[]}
   */
  find(text) {
    let words = [text.trim()];
    for (const separator of [/[\r\n\t]+/, /[,;]+/, /[\s"']+/]) {
      words = words.flatMap((word) => (this.isKnown(word) ? [word] : word.split(separator).map((part) => part.trim())));
    }
    words = [...new Map(words.filter(Boolean).map((word) => [word.toLowerCase(), word])).values()];
    return words.map((word) => {
      const key = word.toLowerCase();
      if (words.length > 1 || this.isKnown(word)) return { word, rows: this.index.get(key) ?? [], isExact: true };
      const begun = [...this.index].flatMap(([name, rows]) => (name.startsWith(key) ? rows : []));
      return { word, rows: begun, isExact: false };
    });
  }

  /**
   * Sentences on the genes that have no test, or no row in the table as it is filtered.
   * @param {Match[]} matches @param {number[]} shown @param {(row: number) => boolean} isInScope
   */
  explain(matches, shown, isInScope) {
    const isShown = this.rows.flags([shown]);
    /** @type {Map<string, string[]>} */
    const fates = new Map();
    const reasons = new Set();
    for (const { word, rows, isExact } of matches) {
      const fate = rows.length === 0 ? this.absence(word) : "Hidden by the filters";
      if (!rows.some((row) => isShown[row])) fates.set(fate, (fates.get(fate) ?? []).concat(word));
      for (const row of isExact ? rows : []) {
        if (isInScope(row) && Number.isNaN(this.rows.number("p_value", row))) reasons.add(whyUntested(this.rows, row));
      }
    }
    return [...[...fates].map(([fate, words]) => `${fate}: ${words.join(", ")}.`), ...reasons];
  }

  /** @param {string} word */
  absence(word) {
    if (this.omitted.has(word.toLowerCase())) return "Analyzed, but among the rows that did not fit on this page";
    if (this.unlisted.has(word.toLowerCase())) return "In the data, but not among the genes that were analyzed";
    return "Not in the data, under this name";
  }
}

/** @param {Rows} rows @param {number} row */
function whyUntested(rows, row) {
  const status = rows.text("status", row);
  const where = [rows.text("cell_type", row), rows.text("sample", row)].filter(Boolean).join(", ");
  const details = [];
  if (status === "leakage" && rows.text("leak_share", row)) {
    details.push(`${Math.round(100 * rows.number("leak_share", row))}%`);
    if (rows.text("leak_source", row)) details.push(`chiefly from ${rows.text("leak_source", row)}`);
  }
  if (status === "minor_source" && rows.text("gene_share", row)) {
    details.push(`${formatNumber(100 * rows.number("gene_share", row))}% of them`);
  }
  if (status === "overlap" && rows.text("overlap_ratio", row)) {
    details.push(`${rows.text("overlap_ratio", row)} times as high`);
  }
  const reason = rows.results.statuses[status] ?? status;
  return `${rows.gene(row)} has no test in ${where}: ${reason}${details.length > 0 ? ` (${details.join(", ")})` : ""}.`;
}
