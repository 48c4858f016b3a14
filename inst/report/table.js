// Searches, sorts and pages the tables of a report. Only the visible rows are in the document, so any length is quick.
"use strict";

const PAGE_SIZE = 20;

function formatNumber(value) {
  if (value === null) return "";
  return value !== 0 && Math.abs(value) < 0.001 ? value.toExponential(2) : String(value);
}

function addElement(parent, tag, text) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

// The rows in which some text column holds `word`, or equals it if it is in quotes.
function rowsWithWord(columns, rows, word) {
  const quoted = word.match(/^"(.*)"$/);
  const matches = (text) => (quoted ? text === quoted[1] : text.includes(word.replace(/^"/, "")));
  const searched = columns
    .filter((column) => column.levels)
    .map(({ levels, values }) => ({ values, found: levels.map((level) => matches(level.toLowerCase())) }));
  return rows.filter((row) => searched.some(({ values, found }) => found[values[row]]));
}

// Missing values go last in either direction. Text is coded in alphabetical order.
function sortRows(rows, { values }, direction) {
  const isMissing = (row) => values[row] === null;
  return rows.slice().sort((a, b) => isMissing(a) - isMissing(b) || direction * (values[a] - values[b]));
}

function setUpTable(root) {
  const { columns, significant } = JSON.parse(root.querySelector("script").textContent);
  const [search, onlySignificant] = root.querySelectorAll("input");
  const [previous, next] = root.querySelectorAll(".controls button");
  const body = root.querySelector("tbody");
  const allRows = Array.from(columns[0].values.keys());
  const isSignificant = new Set(significant);
  let [rows, first, sorting] = [allRows, 0, null];

  function show(start) {
    first = start;
    const page = rows.slice(first, first + PAGE_SIZE);
    body.replaceChildren();
    for (const row of page) {
      const line = addElement(body, "tr", "");
      line.classList.toggle("significant", isSignificant.has(row));
      for (const { levels, values } of columns) {
        addElement(line, "td", levels ? levels[values[row]] : formatNumber(values[row])).classList.toggle("number", !levels);
      }
    }
    previous.disabled = first === 0;
    next.disabled = first + PAGE_SIZE >= rows.length;
    root.querySelector("output").textContent =
      rows.length > 0 ? `Rows ${first + 1} to ${first + page.length} of ${rows.length}` : "No rows match";
  }

  function update() {
    const words = search.value.toLowerCase().match(/"[^"]*"|\S+/g) ?? [];
    rows = words.reduce((kept, word) => rowsWithWord(columns, kept, word), onlySignificant.checked ? significant : allRows);
    if (sorting) rows = sortRows(rows, sorting.column, sorting.direction);
    show(0);
  }

  const head = addElement(root.querySelector("thead"), "tr", "");
  for (const column of columns) {
    const cell = addElement(head, "th", "");
    cell.classList.toggle("number", !column.levels);
    addElement(cell, "button", column.name).addEventListener("click", () => {
      sorting = { column, direction: sorting?.column === column ? -sorting.direction : 1 };
      for (const other of head.children) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", sorting.direction > 0 ? "ascending" : "descending");
      update();
    });
  }
  search.addEventListener("input", update);
  onlySignificant.addEventListener("change", update);
  previous.addEventListener("click", () => show(first - PAGE_SIZE));
  next.addEventListener("click", () => show(first + PAGE_SIZE));
  update();
}

document.querySelectorAll(".searchable").forEach(setUpTable);
