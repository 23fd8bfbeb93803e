// Shared by the grid and the graph: keeps the filters and the folded groups in the address, and applies them without a reload.
import { debounce, loadPage } from "./page.js";

const form = document.getElementById("search");
const failure = document.getElementById("filter-failure");

/** Load the view in the address, and then dispatch `viewchanged`. `link` is the link that led to it, if any. */
async function loadView(link) {
  const detail = { link };
  document.dispatchEvent(new CustomEvent("viewchanging", { detail }));
  try {
    await loadPage(location.href);
    failure.hidden = true;
    document.dispatchEvent(new CustomEvent("viewchanged", { detail }));
  } catch (error) {
    failure.textContent = `The view was not updated. ${error.message}`;
    failure.hidden = false;
  }
}

function copyAddressToForm() {
  const parameters = new URLSearchParams(location.search);
  for (const field of form.elements) {
    const value = parameters.get(field.name) ?? "";
    if (field.type === "radio") field.checked = value ? field.value === value : "default" in field.dataset;
    else if (field.type !== "date") field.value = value;
  }
}

export async function navigateTo(url, link) {
  history.pushState(null, "", url);
  copyAddressToForm();
  await loadView(link);
}

const loadViewSoon = debounce(() => loadView());

form.addEventListener("input", ({ target }) => {
  if (target.type === "date" && target.value.startsWith("0")) return; // the year is still being typed
  const url = new URL(location.href);
  url.searchParams.delete("page");
  if (target.value && !("default" in target.dataset)) url.searchParams.set(target.name, target.value);
  else url.searchParams.delete(target.name);
  history[target.matches("select, [type=radio]") ? "pushState" : "replaceState"](null, "", url);
  loadViewSoon();
});
form.addEventListener("submit", (event) => event.preventDefault());

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-navigate]");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigateTo(link.getAttribute("href"), link);
});

addEventListener("popstate", () => {
  copyAddressToForm();
  loadView();
});
document.addEventListener("refreshed", () => (failure.hidden = true));
