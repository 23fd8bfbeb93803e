// Reloads the plan whenever the form changes. The server refuses a confirmation if the plan has changed since.
import { buildFormUrl, debounce, loadPage, showError } from "./page.js";

const form = document.getElementById("plan-form");

function showFieldsOfAction() {
  const action = form.elements.action.value;
  const names = [action.split(" ")[0], action.replace(" ", "-")];
  for (const element of form.querySelectorAll("[data-for]")) element.hidden = !element.dataset.for.split(" ").some((name) => names.includes(name));
  document.getElementById("selectors").hidden = form.elements.all.checked;
}

function appendEmptyInputs() {
  for (const last of form.querySelectorAll("[data-repeated] input:last-of-type")) {
    if (last.value) last.after(Object.assign(last.cloneNode(), { value: "" }));
  }
}

function markInvalidInputs() {
  for (const input of form.querySelectorAll("[aria-describedby]")) {
    input.ariaInvalid = input.value && document.getElementById(input.getAttribute("aria-describedby")).textContent ? "true" : null;
  }
}

/** Load the plan of the page's URL, and then show `message`. */
function loadPlan(message = "") {
  loadPage(location.href, "[data-plan]").then(
    () => showError(message),
    (error) => showError(error.message),
  );
}

const reloadPlan = debounce(() => {
  history.replaceState(null, "", buildFormUrl(form));
  loadPlan();
});

form.addEventListener("input", () => {
  showFieldsOfAction();
  appendEmptyInputs();
  document.querySelector("#plan button")?.setAttribute("disabled", "");
  reloadPlan();
});
document.addEventListener("posterror", (event) => {
  if (event.detail.status !== 409) return;
  event.preventDefault();
  loadPlan("The plan changed after it was shown, so nothing was done. Review the new plan, and confirm again.");
});
document.addEventListener("refreshed", markInvalidInputs);
showFieldsOfAction();
markInvalidInputs();
