// What the page is given, and small tools that the other scripts share. Users' text is only ever set as text.
"use strict";

/**
 * @typedef {object} Column One column of the results, stored as sorted distinct values and a code for each row.
 * @property {string} name
 * @property {string} label
 * @property {"always" | "wide" | "details"} shown On any screen, on a wide one, or only with its gene.
 * @property {boolean} isNumber
 * @property {(string | number)[]} levels
 * @property {number[]} codes -1 for a missing value.
 */

/**
 * @typedef {object} Points Cells, or squares of cells, in the units of the map.
 * @property {number[]} x
 * @property {number[]} y
 * @property {number} size
 * @property {boolean} pooled
 */

/**
 * @typedef {object} Shading A color for each point.
 * @property {string} title
 * @property {string} shades One character for each point, whose code less 48 is a place in the palette.
 * @property {string | string[]} palette The name of one that many maps share, or its colors.
 * @property {string[]} labels The two ends of a range, or else the name of each color.
 * @property {boolean} isRange
 */

/**
 * @typedef {object} GeneMap
 * @property {string} target
 * @property {Shading} shading
 * @property {(number | null)[]} [means] For each group of the predictor.
 * @property {(number | null)[]} [unitMeans] The same within each subject or sample, one after another.
 * @property {(number | null)[][]} [fitted] For each group the model's estimate, and the ends of its interval.
 */

/**
 * @typedef {object} TypeMaps
 * @property {string} cellType
 * @property {Points} points
 * @property {Shading} [context] What the genes are compared with, such as the niches.
 * @property {Shading} [share] For spots, how much of each is of this type.
 * @property {string[]} [groups]
 * @property {GeneMap[]} genes
 */

/** @typedef {{name: string, left: number, bottom: number, width: number, height: number}} Frame */

/**
 * @typedef {object} Maps
 * @property {(Frame & {bar: number, barLabel: string})[]} views The whole map, and then each sample of several.
 * @property {Points} background
 * @property {Record<string, string[]>} palettes
 * @property {TypeMaps[]} types
 * @property {string} [unit] What replicates the result: "subject" or "sample".
 * @property {string} note
 */

/**
 * @typedef {object} Results
 * @property {Column[]} columns The rows are in order of p-value.
 * @property {number[]} significant The rows that are.
 * @property {Record<string, string>} statuses What each status means.
 * @property {string[]} unlisted Genes of the data that were not analyzed.
 * @property {string[]} omitted Genes that were analyzed, but have no row on this page.
 * @property {Maps | null} maps
 */

/**
 * @param {string} packed JSON, compressed by zlib and written in base 64.
 * @returns {Promise<Results>}
 */
function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

/** The columns of the results, read by name. */
class Rows {
  /** @param {Results} results */
  constructor(results) {
    this.results = results;
    this.columns = new Map(results.columns.map((column) => [column.name, column]));
    this.all = Array.from(results.columns[0].codes.keys());
    this.isSignificant = this.flags([results.significant]);
  }

  /**
   * For each row 1 if it is in any of the lists, which is quicker than a set.
   * @param {number[][]} lists
   */
  flags(lists) {
    const flags = new Uint8Array(this.all.length);
    for (const list of lists) for (const row of list) flags[row] = 1;
    return flags;
  }

  /** @param {string} name @param {number} row @returns {string | number | undefined} */
  value(name, row) {
    const column = this.columns.get(name);
    return column?.levels[column.codes[row]];
  }

  /**
   * NaN if it is missing.
   * @param {string} name @param {number} row
   */
  number(name, row) {
    return Number(this.value(name, row));
  }

  /**
   * As a reader sees it.
   * @param {string} name @param {number} row
   */
  text(name, row) {
    const value = this.value(name, row) ?? "";
    return typeof value === "number" ? formatNumber(value) : value;
  }

  /**
   * The gene's symbol, or else its id.
   * @param {number} row
   */
  gene(row) {
    return this.text("symbol", row) || this.text("target", row);
  }
}

/** @param {number} value */
function formatNumber(value) {
  if (Number.isInteger(value)) return String(value);
  return Math.abs(value) < 0.001 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

/** @param {number} count */
function withCommas(count) {
  return count.toLocaleString("en-US");
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent @param {Tag} tag @param {string} [text] @param {string} [className]
 */
function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

/**
 * The element with this id, which the page must have.
 * @template {Element} Kind
 * @param {string} id @param {new () => Kind} kind
 */
function byId(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`The page lacks #${id}.`);
  return element;
}

/**
 * A button that opens a gene.
 * @param {Element} parent @param {Rows} rows @param {number} row @param {string} [text]
 */
function addGeneButton(parent, rows, row, text = rows.gene(row)) {
  const button = add(parent, "button", text, "gene");
  button.dataset.target = rows.text("target", row);
  button.dataset.cellType = rows.text("cell_type", row);
}
