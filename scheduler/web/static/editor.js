// The dependency editor: every change is previewed and checked by the server, and only what was previewed is saved.
import { debounce, keepReason, readReason, sendJson } from "./page.js";

const { url, apiUrl, version } = document.getElementById("editor").dataset;
const list = document.getElementById("upstreams");
const preview = document.getElementById("preview");
const addForm = document.getElementById("add-upstream");
const [draftKey, savedKey] = [`draft ${url}`, `saved ${url}`];
const initialEntries = new Map([...list.children].map((form) => [form, JSON.stringify(readEntry(form))]));
let currentEdit = null;

function readEntry(form) {
  const values = new FormData(form);
  const { job } = form.dataset;
  if (values.get("mode") !== "custom") return { job };
  const readOffset = (end) => values.get(`${end}_count`) + values.get(`${end}_unit`);
  const overTexts = {
    range: `${readOffset("first")}..${readOffset("last")}`,
    lookback: `last ${readOffset("lookback")}`,
  };
  return {
    job,
    over: overTexts[values.get("over")] ?? values.get("over"),
    ...Object.fromEntries(["hours", "days", "weekdays"].map((key) => [key, values.getAll(key)])),
    ...Object.fromEntries(["need", "max_wait", "then"].map((key) => [key, values.get(key).trim()])),
  };
}

/** Store only the entries that the user has changed, so that a reload also keeps another person's edit of the others. */
function saveDraft() {
  const changed = [...list.children]
    .filter((form) => JSON.stringify(readEntry(form)) !== initialEntries.get(form))
    .map((form) => ({ key: form.dataset.key, job: form.dataset.job, values: [...new FormData(form)] }));
  const removed = [...initialEntries.keys()].filter((form) => !form.isConnected).map((form) => form.dataset.key);
  if (changed.length || removed.length) sessionStorage.setItem(draftKey, JSON.stringify({ changed, removed }));
  else sessionStorage.removeItem(draftKey);
}

function restoreDraft({ changed, removed }) {
  const findForm = (key) => [...list.children].find((form) => form.dataset.key === key);
  for (const key of removed) findForm(key)?.remove();
  for (const { key, job, values } of changed) {
    for (const field of (findForm(key) ?? appendForm(job)).querySelectorAll("[name]")) {
      const fieldValues = values.filter(([name]) => name === field.name).map(([, value]) => value);
      if (["checkbox", "radio"].includes(field.type)) field.checked = fieldValues.includes(field.value);
      else field.value = fieldValues[0];
    }
  }
  handleChange();
  document.getElementById("restored").hidden = !sessionStorage.getItem(draftKey);
}

function appendForm(job) {
  const form = document.getElementById("blank").content.firstElementChild.cloneNode(true);
  form.dataset.job = form.ariaLabel = form.querySelector("h3").textContent = job;
  form.dataset.key = `${job} 0`;
  return list.appendChild(form);
}

function clearFieldErrors() {
  for (const message of document.querySelectorAll(".field-error")) message.remove();
}

function showFieldError(container, text) {
  container.append(Object.assign(document.createElement("p"), { className: "field-error", role: "alert", textContent: text }));
}

/** Show an error of a request in the bar, with a button to reload after a conflict or to repeat a failed preview. */
function showRequestError(error) {
  const notice = document.getElementById("request-error").content.firstElementChild.cloneNode(true);
  notice.querySelector("p").textContent = error.message;
  notice.querySelector(error.status === 409 ? "[data-retry]" : "[data-reload]").remove();
  keepReason(() => {
    preview.querySelector(".verdict")?.remove();
    preview.append(notice);
  });
}

const fetchPreview = debounce(async () => {
  const previewedEdit = currentEdit;
  let html, failure;
  try {
    html = await (await sendJson("POST", `${url}/preview`, previewedEdit)).text();
  } catch (error) {
    failure = error;
  }
  if (previewedEdit !== currentEdit) return;
  clearFieldErrors();
  const elements = failure ? [] : new DOMParser().parseFromString(html, "text/html").body.children;
  keepReason(() => preview.replaceChildren(...elements));
  if (failure) showRequestError(failure);
  const fieldError = preview.querySelector("[data-entry]");
  if (fieldError) {
    const { entry, field, message } = fieldError.dataset;
    const form = list.children[entry];
    showFieldError(form.querySelector(`[data-field="${field}"]`) ?? form, message);
  }
  preview.ariaBusy = "false";
});

function handleChange() {
  currentEdit = { version, upstreams: [...list.children].map(readEntry) };
  document.getElementById("saved").hidden = true;
  preview.ariaBusy = "true";
  preview.querySelector("[data-save]")?.setAttribute("disabled", "");
  saveDraft();
  fetchPreview();
}

async function saveEdit(button) {
  button.disabled = true;
  try {
    await sendJson("PUT", apiUrl, { ...currentEdit, reason: readReason(button) });
  } catch (error) {
    return showRequestError(error);
  }
  sessionStorage.removeItem(draftKey);
  sessionStorage.setItem(savedKey, "true");
  location.reload();
}

function applyLastWeekPreset(form) {
  for (const [name, value] of Object.entries({ mode: "custom", over: "lookback", lookback_count: 7, lookback_unit: "d" })) {
    form.elements[name].value = value;
  }
  handleChange();
}

list.addEventListener("input", handleChange);
list.addEventListener("submit", (event) => event.preventDefault());

addForm?.addEventListener("submit", (event) => {
  event.preventDefault();
  clearFieldErrors();
  const job = addForm.elements.job.value.trim();
  if (!job) return showFieldError(addForm, "Name the job or the group to wait for.");
  if ([...list.children].some((form) => form.dataset.job === job)) {
    return showFieldError(addForm, `It already waits for ${job}. Change that entry instead.`);
  }
  appendForm(job).querySelector("input").focus();
  addForm.reset();
  handleChange();
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-remove]")) {
    target.closest("form").remove();
    addForm.elements.job.focus({ preventScroll: true });
    handleChange();
  } else if (target.matches("[data-preset]")) {
    applyLastWeekPreset(target.closest("form"));
  } else if (target.matches("[data-save]")) {
    saveEdit(target);
  } else if (target.matches("[data-retry]")) {
    handleChange();
  } else if (target.matches("[data-reload], [data-discard]")) {
    if (target.matches("[data-discard]")) sessionStorage.removeItem(draftKey);
    location.reload();
  }
});

document.getElementById("saved").hidden = !sessionStorage.getItem(savedKey);
sessionStorage.removeItem(savedKey);
if (addForm && sessionStorage.getItem(draftKey)) restoreDraft(JSON.parse(sessionStorage.getItem(draftKey)));
