// The window that one gene opens: its verdict, its maps, its levels and all its rows.
"use strict";

/** @typedef {{target: string, cellType: string, view: number}} OpenGene */

/** @param {Rows} rows @param {OpenGene | null} gene */
function showGene(rows, gene) {
  const dialog = byId("viewer", HTMLDialogElement);
  const own = gene ? rows.all.filter((row) => rows.value("target", row) === gene.target) : [];
  const inType = own.filter((row) => rows.value("cell_type", row) === gene?.cellType);
  if (!gene || inType.length === 0) {
    dialog.close();
    return;
  }
  const id = rows.gene(own[0]) === gene.target ? "" : ` (${gene.target})`;
  byId("viewer-title", HTMLElement).textContent = `${rows.gene(own[0])}${id} in ${gene.cellType}`;
  const body = byId("viewer-body", HTMLElement);
  body.replaceChildren();
  const untested = inType.filter((row) => Number.isNaN(rows.number("p_value", row)));
  for (const reason of new Set(untested.map((row) => whyUntested(rows, row)))) add(body, "p", reason, "caution");
  addFigures(body, rows.results.maps, gene);
  addDetails(body, rows, inType);

  // Each type keeps its strongest row, which is the last to be set.
  const elsewhere = own.filter((row) => !inType.includes(row)).reverse();
  const others = new Map(elsewhere.map((row) => [rows.text("cell_type", row), row]));
  const links = add(body, "p", others.size > 0 ? "In other cell types: " : "", "genes");
  for (const [cellType, row] of [...others].sort(([, a], [, b]) => a - b)) {
    addGeneButton(links, rows, row, rows.isSignificant[row] ? `${cellType} (significant)` : cellType);
  }
  if (!dialog.open) dialog.showModal();
}

/** @param {Element} parent @param {Maps | null} maps @param {OpenGene} gene */
function addFigures(parent, maps, { target, cellType, view }) {
  if (!maps) return;
  const type = maps.types.find((one) => one.cellType === cellType);
  const gene = type?.genes.find((one) => one.target === target);
  if (!type || !gene) {
    add(parent, "p", `This page has no map of it. ${maps.note}`, "muted");
    return;
  }
  if (maps.views.length > 1) {
    const select = add(add(parent, "label", "Show "), "select");
    select.id = "view";
    maps.views.forEach((frame, k) => select.add(new Option(frame.name, String(k), false, k === view)));
  }
  const figures = add(parent, "div", "", "gene-figures");
  for (const shading of [type.context, type.share, gene.shading]) {
    if (shading) addMap(figures, maps, view, type.points, shading);
  }
  addLevels(figures, maps, type, gene);
  if (type.points.pooled) add(parent, "p", "Each square of the maps pools the cells in it.", "muted");
}

/**
 * Every column of the rows.
 * @param {Element} parent @param {Rows} rows @param {number[]} own
 */
function addDetails(parent, rows, own) {
  const isTold = (/** @type {Column} */ column) =>
    !["target", "symbol", "cell_type"].includes(column.name) && own.some((row) => column.codes[row] >= 0);
  const columns = rows.results.columns.filter(isTold);
  const table = add(add(parent, "div", "", "scroll"), "table");
  const head = add(add(table, "thead"), "tr");
  for (const column of columns) add(head, "th", column.label, column.isNumber ? "number" : "");
  const body = add(table, "tbody");
  for (const row of own) {
    const line = add(body, "tr", "", rows.isSignificant[row] ? "significant" : "");
    for (const column of columns) add(line, "td", rows.text(column.name, row), column.isNumber ? "number" : "");
  }
}
