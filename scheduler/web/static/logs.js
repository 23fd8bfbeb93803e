// An instance's log: the selected attempt's, or else the one that the server suggests, polled while it runs.
import { reloadIfSignedOut, sendGet } from "./page.js";

const TAIL_BYTES = 200_000;
const MAX_CHARACTERS = 1_000_000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

const section = document.getElementById("log");
const output = section.querySelector("pre");
const notice = section.querySelector(".notice");
let selectedLog = null;
let activeStream = null;

async function followLog(url) {
  const stream = (activeStream = { url, lastLine: "", lastLineNode: new Text() });
  const decoder = new TextDecoder();
  section.hidden = false;
  output.replaceChildren();
  output.ariaBusy = "true"; // until it is known whether the log is empty
  for (let offset = -TAIL_BYTES; ; ) {
    const response = await sendGet(`${url}&offset=${offset}`).catch(() => null);
    if (response && reloadIfSignedOut(response)) return;
    const bytes = response?.ok ? await response.arrayBuffer().catch(() => null) : null;
    const failure = response?.status === 400 ? await response.json().catch(() => null) : null;
    if (activeStream !== stream) return;
    Object.assign(notice, { hidden: Boolean(bytes), textContent: failure?.error ?? "The log cannot be read at the moment. Trying again." });
    output.hidden = Boolean(failure) && !output.firstChild;
    if (failure) return;
    if (bytes) {
      output.ariaBusy = null;
      const [start, size] = ["log-offset", "log-size"].map((name) => Number(response.headers.get(name)));
      const gap = start > Math.max(offset, 0) ? "[earlier output is left out; `tidegate logs` prints it all]\n" : "";
      appendOutput(stream, gap + decoder.decode(bytes, { stream: true }));
      const end = start + bytes.byteLength;
      if (end >= size && response.headers.get("log-state") !== "running") return;
      offset = size - end > TAIL_BYTES ? size - TAIL_BYTES : end; // keep up with a step that prints fast
      if (offset > end) appendOutput(stream, "\n[some output is left out]\n");
    }
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

/** Return the last non-empty update of `line`, in which a carriage return starts each update. */
function formatLine(line) {
  return line.replace(TERMINAL_CODES, "").split("\r").findLast(Boolean) ?? "";
}

/** Show `text`. The last line has a node of its own, since a later chunk may continue or overwrite it. */
function appendOutput(stream, text) {
  if (!text) return;
  const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 20;
  const lines = (stream.lastLine + text).split("\n");
  const lastLine = lines.pop();
  stream.lastLine = lastLine.slice(-TAIL_BYTES);
  if (lines.length) {
    writeLastLine(stream, lines.map(formatLine).join("\n") + "\n");
    stream.lastLineNode = new Text();
  }
  writeLastLine(stream, formatLine(stream.lastLine));
  while (output.textContent.length > MAX_CHARACTERS) output.firstChild.remove();
  if (isAtEnd && !hasSelectedOutput()) output.scrollTop = output.scrollHeight;
}

function writeLastLine({ lastLineNode: node }, text) {
  // Unlike an assignment, `appendData` keeps a selection in the node.
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
  if (text && !node.isConnected) output.append(node);
}

function hasSelectedOutput() {
  return !getSelection().isCollapsed && output.contains(getSelection().anchorNode);
}

function showSelectedLog() {
  const { defaultLogUrl, defaultLogTitle } = document.getElementById("attempts").dataset;
  const log = selectedLog ?? (defaultLogUrl && !hasSelectedOutput() && { url: defaultLogUrl, title: defaultLogTitle });
  if (log) section.querySelector("h2 span").textContent = log.title;
  if (log && log.url !== activeStream?.url) followLog(log.url);
  for (const link of document.querySelectorAll("[data-log]")) link.ariaCurrent = link.getAttribute("href") === activeStream?.url ? "true" : null;
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-log]");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  selectedLog = { url: link.getAttribute("href"), title: link.dataset.log };
  showSelectedLog();
  section.scrollIntoView({ block: "nearest" });
});
document.addEventListener("refreshed", showSelectedLog);
showSelectedLog();
