// Ties the controls to one state, which the browser's history keeps. Back and reload redraw everything from it.
"use strict";

/** @typedef {TableState & {gene: OpenGene | null}} State */

/** @param {Results} results */
function start(results) {
  const rows = new Rows(results);
  const table = new ResultsTable(rows);
  /** @type {State} */
  const initial = { filters: {}, sortBy: "", sortDirection: 1, page: 0, gene: null };
  let state = initial;

  /** @param {Partial<State>} changes */
  function change(changes) {
    const opensGene = Boolean(changes.gene) && !state.gene;
    state = { ...state, ...changes };
    // A gene's window leaves the table alone, so that the focus can return to the button that opened it.
    if (Object.keys(changes).some((name) => name !== "gene")) table.show(state);
    if ("gene" in changes) showGene(rows, state.gene);
    history[opensGene ? "pushState" : "replaceState"](state, "");
  }

  // A link within the page makes an entry without a state, which then takes the current one.
  function restore() {
    /** @type {State} */
    const saved = history.state ?? { ...state, gene: null };
    const tableOf = (/** @type {State} */ one) => JSON.stringify({ ...one, gene: null });
    change(state !== initial && tableOf(saved) === tableOf(state) ? { gene: saved.gene } : saved);
  }

  /** @param {HTMLSelectElement | HTMLTextAreaElement} control */
  function read(control) {
    if (control.form) change({ filters: { ...state.filters, [control.name]: control.value }, page: 0 });
    else if (state.gene) change({ gene: { ...state.gene, view: Number(control.value) } });
  }

  document.addEventListener("input", ({ target }) => target instanceof HTMLTextAreaElement && read(target));
  document.addEventListener("change", ({ target }) => target instanceof HTMLSelectElement && read(target));
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement)) return;
    const { target: gene, cellType = "", sortBy } = target.dataset;
    if (gene !== undefined) change({ gene: { target: gene, cellType, view: 0 } });
    if (sortBy) change({ sortBy, sortDirection: state.sortBy === sortBy ? -state.sortDirection : 1, page: 0 });
  });
  const dialog = byId("viewer", HTMLDialogElement);
  /** @type {Record<string, () => void>} */
  const actions = {
    previous: () => change({ page: state.page - 1 }),
    next: () => change({ page: state.page + 1 }),
    clear: () => change(initial),
    download: () => downloadRows(results.columns, table.passing),
    "viewer-close": () => dialog.close(),
  };
  for (const [id, action] of Object.entries(actions)) byId(id, HTMLButtonElement).addEventListener("click", action);
  dialog.addEventListener("close", () => state.gene && !dialog.open && history.back());
  window.addEventListener("popstate", restore);

  /** @type {HTMLDetailsElement[]} */
  let folded = [];
  window.addEventListener("beforeprint", () => {
    folded = Array.from(document.querySelectorAll("details")).filter((details) => !details.open);
    for (const details of folded) details.open = true;
    table.showRows(0, MAX_PRINTED_ROWS);
  });
  window.addEventListener("afterprint", () => {
    for (const details of folded) details.open = false;
    table.show(state);
  });
  restore();
  document.body.classList.add("ready");
}

unpack(byId("data", HTMLScriptElement).text)
  .then(start)
  .catch((error) => {
    byId("waiting", HTMLElement).textContent = `The table needs a browser from 2023 or later. ${error}`;
  });
