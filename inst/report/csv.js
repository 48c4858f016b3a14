// The rows as a CSV file in which a spreadsheet leaves every name as it is.
"use strict";

const MONTH =
  "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|" +
  "sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)";
// What a spreadsheet would read as a formula, a number such as 2310009E13, a date such as SEPT2, or a truth value.
const NOT_TEXT = [
  /^(\s*[=+\-@]|[\t\r])/,
  /^[\d.,:/%$() -]+(e[+-]?\d+)?$/i,
  new RegExp(`^((\\d+[ ./-]?)?${MONTH}[ ./-]?\\d+|\\d+[ ./-]?${MONTH})$`, "i"),
  /^(true|false)$/i,
];

/** @param {string | number} value */
function csvField(value) {
  if (typeof value === "number") return String(value);
  return `"${NOT_TEXT.some((pattern) => pattern.test(value)) ? "'" : ""}${value.replace(/"/g, '""')}"`;
}

/** @param {Column[]} columns @param {number[]} rows */
function downloadRows(columns, rows) {
  const fields = columns.map((column) => column.levels.map(csvField));
  const lines = rows.map((row) => columns.map((column, k) => fields[k][column.codes[row]] ?? "").join(","));
  // Without the byte order mark, Excel does not read the file as UTF-8.
  const text = "\ufeff" + [columns.map((column) => column.name).join(","), ...lines, ""].join("\r\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  link.download = "results.csv";
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
