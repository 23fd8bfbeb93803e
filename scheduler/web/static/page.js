// Shared by every page: refreshes the live elements, and posts the buttons' requests to the API.
import { updateElement } from "./dom_patch.js";

const GET_TIMEOUT_MILLISECONDS = 30_000;
const UNREACHABLE_MESSAGE = "The server cannot be reached. Check that `tidegate serve` is running, and try again.";

const renderedHtml = new Map(); // each live element as the server last sent it
const latestLoads = {}; // by selector
let reasonField = null; // the latest one, which may have left the document

/** Return the URL of a route path. Every path that a script builds goes through here; those in the HTML are URLs already. */
export function buildUrl(path) {
  return document.documentElement.dataset.prefix + path;
}

/** Return whether a GET was refused, in which case the page is replaced with the sign-in form. */
export function reloadIfSignedOut(response) {
  const isSignedOut = [401, 403].includes(response.status);
  if (isSignedOut) location.reload();
  return isSignedOut;
}

/** Fetch a page, and update those of its elements that have changed. A response is dropped if a later load has started. */
export async function loadPage(url, selector = "[data-live]") {
  const loadToken = (latestLoads[selector] = {});
  const response = await sendGet(url);
  if (reloadIfSignedOut(response)) return;
  await requireSuccess(response);
  const fetchedPage = new DOMParser().parseFromString(await response.text().catch(throwUnreachable), "text/html");
  if (loadToken !== latestLoads[selector]) return;
  for (const element of document.querySelectorAll(selector)) {
    const next = fetchedPage.getElementById(element.id);
    if (!element.hasAttribute("data-live") || next.outerHTML !== renderedHtml.get(element.id)) {
      renderedHtml.set(element.id, next.outerHTML);
      keepReason(() => updateElement(element, next));
    }
  }
  document.dispatchEvent(new Event("refreshed"));
}

/** Call `replaceContent`, and carry the reason field's text, caret and focus over to its replacement. */
export function keepReason(replaceContent) {
  const previous = (reasonField = document.getElementById("reason") ?? reasonField);
  const hadFocus = previous === document.activeElement;
  replaceContent();
  const next = document.getElementById("reason");
  if (!previous || !next || next === previous) return;
  next.value = previous.value;
  next.setSelectionRange(previous.selectionStart, previous.selectionEnd);
  if (hadFocus) next.focus({ preventScroll: true });
}

/** Return the text of the reason field beside `button`, or "" if there is none. */
export function readReason(button) {
  return button.parentElement.querySelector(":scope > #reason")?.value ?? "";
}

function throwUnreachable() {
  throw new Error(UNREACHABLE_MESSAGE);
}

/** Return the response to a GET of `url`. Throw an error with a readable message if there is none. */
export function sendGet(url) {
  return fetch(url, { signal: AbortSignal.timeout(GET_TIMEOUT_MILLISECONDS) }).catch(throwUnreachable);
}

/** Return the successful response, or throw an error with a readable `message` and the HTTP `status`, if any. */
export async function sendJson(method, url, body) {
  const headers = { "content-type": "application/json" };
  return requireSuccess(await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(throwUnreachable));
}

async function requireSuccess(response) {
  if (response.ok) return response;
  const isFromProxy = [502, 503, 504].includes(response.status);
  const fallback = isFromProxy ? UNREACHABLE_MESSAGE : "The server failed; the log of `tidegate serve` says why.";
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? fallback), { status: response.status });
}

/** Show `message`, or hide it if it is empty. It stays in view at any scroll position. */
export function showError(message) {
  Object.assign(document.getElementById("error"), { textContent: message, hidden: !message });
}

export function buildFormUrl(form) {
  const entries = [...new FormData(form)].filter(([, value]) => value);
  return `${location.pathname}?${new URLSearchParams(entries)}`;
}

/** Return a function that calls `callback` 150 ms after its own last call. */
export function debounce(callback) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(callback, 150);
  };
}

let pointerIsDown = false;
let isPosting = false; // an update of the page may enable the button again
let checkedForm = null; // the form that is being submitted after the server has responded

function checkSession() {
  return sendGet(buildUrl("/api/me")).then(reloadIfSignedOut, () => {});
}

async function refreshPage() {
  const startedAt = performance.now();
  // An update during a click or a drag would move its target.
  if (!document.hidden && !pointerIsDown) {
    const failed = await loadPage(location.href).then(() => false, () => true);
    document.getElementById("offline").hidden = !failed;
  } else if (!document.hidden) {
    await checkSession();
  }
  scheduleRefresh(performance.now() - startedAt);
}

function scheduleRefresh(elapsedMilliseconds) {
  setTimeout(refreshPage, Math.max(document.querySelector("[data-quick]") ? 500 : 2000, 10 * elapsedMilliseconds));
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-post]");
  if (!button || isPosting) return;
  const { question } = button.dataset;
  const reason = question ? prompt(`${question}\n\nReason (optional):`, readReason(button)) : readReason(button);
  if (reason === null) return;
  button.disabled = isPosting = true;
  showError("");
  try {
    const result = await (await sendJson("POST", button.dataset.post, { ...JSON.parse(button.dataset.body), reason })).json();
    if (readReason(button)) document.getElementById("reason").value = "";
    if (result.request) return location.assign(buildUrl(`/requests/${result.request}`));
    if (result.plan) showError("There is nothing left to do: no instance matches any more.");
    await loadPage(location.href);
  } catch (error) {
    // A page's own script may handle the error, by cancelling this event.
    if (document.dispatchEvent(new CustomEvent("posterror", { detail: error, cancelable: true }))) showError(error.message);
  }
  button.disabled = isPosting = false;
});

// Without a server, the browser would replace the form and its input with an error page of its own.
addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (event.defaultPrevented || form.method !== "get" || form === checkedForm) return;
  event.preventDefault();
  try {
    const response = await sendGet(buildUrl("/api/me"));
    if (response.status >= 500) await requireSuccess(response);
  } catch (error) {
    return showError(error.message);
  }
  checkedForm = form;
  form.requestSubmit(submitter?.form === form ? submitter : null);
  checkedForm = null;
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input:not([type=radio], [type=checkbox])")) {
    event.preventDefault();
    search.select();
  }
});

// The session may have ended while this page was in another tab or in the back/forward cache.
document.addEventListener("visibilitychange", () => document.hidden || checkSession());
addEventListener("pageshow", (event) => event.persisted && location.reload());

for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "dragend"]) {
  document.addEventListener(type, () => (pointerIsDown = type === "pointerdown"));
}
for (const element of document.querySelectorAll("[data-live]")) renderedHtml.set(element.id, element.outerHTML);
if (document.querySelector("[data-live]:not(#health)")) scheduleRefresh(0);
