// Sort and filter the table of students. The URL stores the state, so that Back, reload and a copied link keep it.
"use strict";

const table = document.querySelector("#students table");
const headers = [...table.tHead.rows[0].cells];
const rows = [...table.tBodies[0].rows];
const search = document.getElementById("search");
const filterSelect = document.getElementById("show");
const collator = new Intl.Collator(undefined, { numeric: true });
let sortOrder = ""; // the 1-based column number, negative for descending order

// Remove case and accents, so that "zoe" matches "Zoë". NFKD does not decompose the characters below.
const asciiEquivalents = { ø: "o", æ: "ae", œ: "oe", ß: "ss", đ: "d", ð: "d", þ: "th", ł: "l", ħ: "h", ı: "i", "’": "'" };
const normalizeText = (text) =>
  text
    .toLowerCase()
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[^ -~]/g, (character) => asciiEquivalents[character] ?? character);
const names = rows.map((row) => normalizeText(`${row.cells[0].textContent} ${row.cells[1].textContent}`));

function filterRows() {
  const words = normalizeText(search.value).split(/\s+/);
  rows.forEach((row, index) => {
    const matchesFilter = !filterSelect.value || row.dataset.tags.split(" ").includes(filterSelect.value);
    row.hidden = !(matchesFilter && words.every((word) => names[index].includes(word)));
  });
  document.getElementById("shown").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  saveState();
}

function sortRows(header, direction) {
  for (const other of headers) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  sortOrder = String(direction * (header.cellIndex + 1));

  const entries = rows.map((row) => {
    const cell = row.cells[header.cellIndex];
    return { row, key: cell.dataset.value ?? cell.textContent, numeric: "value" in cell.dataset };
  });
  const compare = (a, b) => (a.numeric ? a.key - b.key : collator.compare(a.key, b.key));
  // An empty cell comes last in both directions: no total is not a low total.
  entries.sort((a, b) => !a.key - !b.key || direction * compare(a, b));
  // Emptied first, because taking rows out one by one is slow in a large class.
  table.tBodies[0].replaceChildren();
  table.tBodies[0].append(...entries.map((entry) => entry.row));
  saveState();
}

function saveState() {
  const url = new URL(location);
  for (const [name, value] of Object.entries({ search: search.value, show: filterSelect.value, sort: sortOrder })) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url);
  sessionStorage.setItem(location.pathname, url.search);
}

// A student's page links back to #students, without the query string, so fall back to sessionStorage.
function restoreState() {
  let params = new URLSearchParams(location.search);
  if (location.hash === "#students" && !["search", "show", "sort"].some((name) => params.has(name))) {
    params = new URLSearchParams(sessionStorage.getItem(location.pathname) ?? "");
  }
  search.value = params.get("search") ?? "";
  filterSelect.value = params.get("show") ?? "";
  if (filterSelect.selectedIndex < 0) filterSelect.value = "";
  const column = Number(params.get("sort"));
  if (headers[Math.abs(column) - 1]) sortRows(headers[Math.abs(column) - 1], Math.sign(column));
  filterRows();
}

for (const header of headers) {
  header.addEventListener("click", () => sortRows(header, header.getAttribute("aria-sort") === "ascending" ? -1 : 1));
}
for (const link of document.querySelectorAll("[data-show]")) {
  link.addEventListener("click", () => {
    search.value = "";
    filterSelect.value = link.dataset.show;
    filterRows();
  });
}
search.addEventListener("input", filterRows);
search.addEventListener("keydown", (event) => {
  if (event.key === "Enter") table.querySelector("tbody tr:not([hidden]) a")?.click();
});
filterSelect.addEventListener("change", filterRows);
for (const eventName of ["pageshow", "popstate"]) window.addEventListener(eventName, restoreState);
window.addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
