// The overview's grid: move by arrow keys, open a folded cell, and select by dragging or with Shift.
import { navigateTo } from "./job_view.js";
import { buildUrl } from "./page.js";

const scroller = document.getElementById("board-scroll");
const toolbar = document.getElementById("selection");
const dateField = document.querySelector("input[name=until]");

// A position is a row's key and a column's start time, since a refresh replaces the rows.
let selectionStart = null;
let selectionEnd = null;
let isDragging = false;

const getRows = () => [...scroller.querySelectorAll("tbody tr")];
const getColumns = () => [...scroller.querySelectorAll(".minor th")].map((header) => header.dataset);
const getLink = (cell) => cell?.querySelector("a");
const getInstanceIds = (cell) => getLink(cell).title.split(":")[0].split(" – ");
const getSelectors = (row) => (row.dataset.job ? [row.dataset.job] : JSON.parse(row.dataset.selectors));
const findSelectableCell = (target) => target.closest("tbody tr:not(.is-open) td");

/** Return each cell of a row, with its first and last column. The row's name is column -1. */
function getCellSpans(row) {
  let next = -1;
  return [...row.cells].map((cell) => ({ cell, first: next, last: (next += cell.colSpan) - 1 }));
}

const getCellSpan = (cell) => getCellSpans(cell.parentElement)[cell.cellIndex];
const getPosition = (cell) => ({ key: cell.parentElement.dataset.key, from: getColumns()[getCellSpan(cell).last].from });
const getCellAt = (row, column) => row && getCellSpans(row).find(({ last }) => last >= column)?.cell;

function findCell(position) {
  const column = getColumns().findIndex((header) => header.from === position?.from);
  return column < 0 ? undefined : getCellAt(getRows().find((row) => row.dataset.key === position.key), column);
}

function showSelection() {
  for (const cell of scroller.querySelectorAll("[aria-selected]")) cell.removeAttribute("aria-selected");
  const ends = [findCell(selectionStart), findCell(selectionEnd)];
  toolbar.hidden = true;
  if (!ends.every(Boolean)) return;
  const [top, bottom] = ends.map((cell) => cell.parentElement.sectionRowIndex).sort((a, b) => a - b);
  const left = Math.min(...ends.map((cell) => getCellSpan(cell).first));
  const right = Math.max(...ends.map((cell) => getCellSpan(cell).last));
  const cells = getRows()
    .slice(top, bottom + 1)
    .flatMap(getCellSpans)
    .filter(({ cell, first, last }) => last >= left && first <= right && cell.querySelector(":scope > .mark"))
    .map(({ cell }) => cell);
  if (!cells.length) return;
  toolbar.hidden = false;
  for (const cell of cells) cell.setAttribute("aria-selected", "true");

  const rows = [...new Set(cells.map((cell) => cell.parentElement))];
  const isOneJob = rows.length === 1 && rows[0].dataset.job;
  const range = isOneJob
    ? { from: getInstanceIds(cells[0])[0], to: getInstanceIds(cells.at(-1)).at(-1) }
    : { from: getColumns()[left].from, to: getColumns()[right].to, data: 1 };
  const [from, to] = [range.from, range.to].map((text) => text.slice(0, 16).replace("T", " "));
  const subject = rows.length > 1 ? `${rows.length} ${rows.every((row) => row.dataset.job) ? "jobs" : "rows"}` : rows[0].dataset.branch;
  const oversizedRow = rows.find((row) => !getSelectors(row).length);
  toolbar.firstElementChild.textContent = oversizedRow
    ? `This row is only a part of ${oversizedRow.dataset.branch}. Unfold it, or clear the filters, to select its jobs.`
    : isOneJob
      ? `${rows[0].dataset.job} ${from} – ${to}`
      : `${subject}, data of ${from} – ${to} ${scroller.querySelector("table").dataset.zone}`;
  for (const link of toolbar.querySelectorAll("a")) {
    const query = new URLSearchParams({ action: link.dataset.action, ...range });
    const eligibleRows = rows.filter((row) => link.dataset.action !== "rerun" || !("external" in row.dataset));
    for (const selector of eligibleRows.flatMap(getSelectors)) query.append("jobs", selector);
    Object.assign(link, { href: buildUrl(`/plan?${query}`), hidden: !eligibleRows.length || Boolean(oversizedRow) });
  }
}

function clearSelection() {
  selectionStart = selectionEnd = null;
  showSelection();
}

/** The grid is one stop for the Tab key. */
function keepOneTabStop() {
  const focused = scroller.contains(document.activeElement) && document.activeElement.closest("a");
  const firstRow = getRows()[0];
  const stop = focused || scroller.querySelector("[tabindex='0']") || firstRow?.querySelector("td:last-child > .mark") || getLink(firstRow);
  scroller.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
  stop?.setAttribute("tabindex", "0");
}

/** Show the jobs of a folded cell's row: those in the cell's state, or all if it is OK or has not run. */
function openFoldedCell(mark) {
  const url = new URL(location.href);
  const state = mark.classList[1];
  for (const name of ["open", "closed", "fold", "page"]) url.searchParams.delete(name);
  url.searchParams.set("job", mark.closest("tr").dataset.branch);
  if (!["ok", "none"].includes(state)) url.searchParams.set("state", state);
  navigateTo(url);
}

/** Return the first cell with a link among `cell` and those that `getNext` leads to. */
function findLinkedCell(cell, getNext) {
  while (cell && !getLink(cell)) cell = getNext(cell);
  return cell;
}

scroller.addEventListener("pointerdown", (event) => {
  const cell = findSelectableCell(event.target);
  if (!cell || event.button !== 0 || event.pointerType === "touch") return;
  clearSelection();
  selectionStart = getPosition(cell);
  isDragging = true;
});
scroller.addEventListener("pointerover", (event) => {
  const cell = findSelectableCell(event.target);
  if (isDragging && cell && (selectionEnd || cell !== findCell(selectionStart))) {
    selectionEnd = getPosition(cell);
    showSelection();
  }
});
document.addEventListener("pointerup", () => (isDragging = false));
scroller.addEventListener("dragstart", (event) => event.preventDefault());
scroller.addEventListener("click", (event) => {
  if (!findSelectableCell(event.target)) return;
  if (selectionEnd) event.preventDefault();
  else if (event.target.matches("a.mark:not([href])")) openFoldedCell(event.target);
});
scroller.addEventListener("focusin", keepOneTabStop);

scroller.addEventListener("keydown", (event) => {
  const cell = event.target.closest("tbody :is(td, th)");
  if (!cell || event.altKey || event.metaKey) return;
  if (event.key === "Enter" && !toolbar.hidden) {
    event.preventDefault();
    return toolbar.querySelector("a:not([hidden])")?.click();
  }
  if (event.key === "Enter" && !event.target.href) return event.target.click();
  const row = cell.parentElement;
  const column = getCellSpan(cell).last;
  const skipOpenRows = (other, direction) => (column >= 0 && other?.matches(".is-open") ? skipOpenRows(other[direction], direction) : other);
  const getVertical = (direction) => (current) => getCellAt(skipOpenRows(current.parentElement[direction], direction), column);
  const getNext = {
    ArrowLeft: (current) => current.previousElementSibling,
    ArrowRight: (current) => current.nextElementSibling,
    ArrowUp: getVertical("previousElementSibling"),
    ArrowDown: getVertical("nextElementSibling"),
    Home: () => row.firstElementChild,
    End: () => [...row.cells].findLast(getLink),
  }[event.key];
  const next = getNext && findLinkedCell(getNext(cell), getNext);
  if (!next) return;
  event.preventDefault();
  getLink(next).focus();
  if (!event.shiftKey || !findSelectableCell(cell)) return clearSelection();
  if (!selectionEnd) selectionStart = getPosition(cell);
  selectionEnd = getPosition(row.cells[0] === next ? row.cells[1] : next);
  showSelection();
});
document.querySelector("input[name=q]").addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown") return;
  event.preventDefault();
  scroller.querySelector("[tabindex='0']")?.focus();
});
document.addEventListener("keydown", (event) => event.key === "Escape" && clearSelection());
toolbar.querySelector("button").addEventListener("click", clearSelection);

document.addEventListener("viewchanging", clearSelection);
document.addEventListener("viewchanged", ({ detail }) => {
  if (dateField !== document.activeElement) dateField.value = document.getElementById("board-head").dataset.date;
  if (detail.link?.matches(".toggle")) return;
  scroller.scrollTop = 0;
  if (detail.link?.matches(".totals a, .name, .holds a, details a")) document.getElementById("jobs").scrollIntoView();
});
document.addEventListener("refreshed", () => {
  keepOneTabStop();
  showSelection();
});
keepOneTabStop();
scroller.scrollLeft = scroller.scrollWidth;
