// The graph's pan, zoom and minimap, and the highlighting of a box's arrows.
import "./job_view.js";

const viewport = document.getElementById("viewport");
const canvas = document.getElementById("canvas");
const minimap = document.getElementById("minimap");
const [MAX_SCALE, START_SCALE, MIN_READABLE_SCALE] = [2.5, 0.75, 0.6];
const [VISIBLE_MARGIN, DRAG_THRESHOLD] = [60, 4]; // in pixels

const view = { x: 0, y: 0, scale: 1 };
const pointers = new Map(); // the last position of each pressed pointer
let dragDistance = 0;
let anchor = null; // the box that is being folded or unfolded, and its position on the screen

const findBox = (name) => canvas.querySelector(`.box[data-key="${CSS.escape(name)}"]`);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

function getGraphSize() {
  const svg = canvas.querySelector("svg");
  return svg ? [svg.width.baseVal.value, svg.height.baseVal.value] : [canvas.offsetWidth, canvas.offsetHeight];
}

function getFittingScale() {
  const [width, height] = getGraphSize();
  return Math.min(1, (viewport.clientWidth - 24) / width, (viewport.clientHeight - 24) / height);
}

/** Move the graph, but keep a part of it in the viewport. */
function panBy(deltaX, deltaY) {
  const [width, height] = getGraphSize().map((length) => length * view.scale);
  view.x = clamp(view.x + deltaX, VISIBLE_MARGIN - width, viewport.clientWidth - VISIBLE_MARGIN);
  view.y = clamp(view.y + deltaY, VISIBLE_MARGIN - height, viewport.clientHeight - VISIBLE_MARGIN);
  canvas.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
  canvas.classList.toggle("distant", view.scale < 0.4);
  updateMinimapFrame();
}

/** Scale by `factor` around a point of the screen, by default the viewport's centre. */
function zoomBy(factor, clientX, clientY) {
  const bounds = viewport.getBoundingClientRect();
  const x = clientX === undefined ? bounds.width / 2 : clientX - bounds.left;
  const y = clientY === undefined ? bounds.height / 2 : clientY - bounds.top;
  const ratio = clamp(view.scale * factor, getFittingScale() / 2, MAX_SCALE) / view.scale;
  view.scale *= ratio;
  panBy((x - view.x) * (1 - ratio), (y - view.y) * (1 - ratio));
}

function fitGraph() {
  const [width, height] = getGraphSize();
  view.scale = getFittingScale();
  Object.assign(view, { x: (viewport.clientWidth - width * view.scale) / 2, y: (viewport.clientHeight - height * view.scale) / 2 });
  panBy(0, 0);
}

function centerOn(element) {
  const [bounds, outer] = [element.getBoundingClientRect(), viewport.getBoundingClientRect()];
  panBy(outer.x + outer.width / 2 - bounds.x - bounds.width / 2, outer.y + outer.height / 2 - bounds.y - bounds.height / 2);
}

/** Return the box to start at: the only matching job, else the failed box with the most arrows, else any with the most. */
function findStartBox() {
  const degrees = Object.groupBy([...canvas.querySelectorAll("svg > .arrow")].flatMap(({ dataset }) => [dataset.from, dataset.to]), String);
  const getRank = (box) => (degrees[box.dataset.index]?.length ?? 0) + (box.querySelector(":scope > a > .failed") ? 1e6 : 0);
  return canvas.querySelector(".is-focus") ?? [...canvas.querySelectorAll("svg > .box:not(.related)")].sort((a, b) => getRank(b) - getRank(a))[0];
}

/** Show the whole graph, or a part of it if the labels would be too small to read. */
function resetView() {
  fitGraph();
  const box = findStartBox();
  if (!box || view.scale >= MIN_READABLE_SCALE) return;
  zoomBy(START_SCALE / view.scale);
  centerOn(box.querySelector("a"));
  const hasUpstream = box.parentElement.querySelector(`:scope > [data-to="${box.dataset.index}"]`);
  if (!hasUpstream) panBy(Math.min(0, viewport.getBoundingClientRect().left + VISIBLE_MARGIN - box.getBoundingClientRect().left), 0);
  const [width, height] = getGraphSize().map((length) => length * view.scale);
  const avoidMargin = (offset, length, available) => (length < available ? (available - length) / 2 : clamp(offset, available - length - 12, 12)) - offset;
  panBy(avoidMargin(view.x, width, viewport.clientWidth), avoidMargin(view.y, height, viewport.clientHeight));
}

/** Draw each box on the minimap, in its state's colour. */
function drawMinimap() {
  const [width, height] = getGraphSize();
  const scale = Math.min(Math.min(220, viewport.clientWidth / 4) / width, 200 / height);
  const image = minimap.firstElementChild;
  Object.assign(image, { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  const [context, origin, colors] = [image.getContext("2d"), canvas.getBoundingClientRect(), {}];
  for (const node of canvas.querySelectorAll(".node")) {
    const bounds = node.getBoundingClientRect();
    context.fillStyle = colors[node.classList[1]] ??= getComputedStyle(document.querySelector(`.legend .${node.classList[1]}`)).backgroundColor;
    context.fillRect(...[bounds.x - origin.x, bounds.y - origin.y, bounds.width, bounds.height].map((length) => Math.max(1.5, (length * scale) / view.scale)));
  }
}

/** Mark the visible part of the graph on the minimap, which is hidden if that is all of it. */
function updateMinimapFrame() {
  const [width, height] = getGraphSize().map((length) => length * view.scale);
  const insets = [-view.y / height, 1 - (viewport.clientWidth - view.x) / width, 1 - (viewport.clientHeight - view.y) / height, -view.x / width];
  minimap.hidden = insets.every((inset) => inset <= 0);
  minimap.lastElementChild.style.inset = insets.map((inset) => `${Math.max(0, inset) * 100}%`).join(" ");
}

for (const type of ["pointerdown", "pointermove"]) {
  minimap.addEventListener(type, (event) => {
    if (event.buttons !== 1 || pointers.size) return;
    event.stopPropagation();
    const [width, height] = getGraphSize().map((length) => length * view.scale);
    const bounds = minimap.getBoundingClientRect();
    const [x, y] = [(event.clientX - bounds.x) / bounds.width, (event.clientY - bounds.y) / bounds.height];
    panBy(viewport.clientWidth / 2 - x * width - view.x, viewport.clientHeight / 2 - y * height - view.y);
  });
}

viewport.addEventListener("wheel", (event) => {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
  zoomBy(Math.exp(-clamp(pixels * (event.ctrlKey ? 0.01 : 0.002), -0.5, 0.5)), event.clientX, event.clientY);
}, { passive: false });

viewport.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  if (!pointers.size) dragDistance = 0;
  pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
});
addEventListener("pointermove", (event) => {
  const previous = pointers.get(event.pointerId);
  if (!previous) return;
  const current = { x: event.clientX, y: event.clientY };
  const other = [...pointers.values()].find((position) => position !== previous);
  const getDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
  pointers.set(event.pointerId, current);
  dragDistance += getDistance(current, previous);
  if (other) zoomBy(getDistance(current, other) / (getDistance(previous, other) || 1), other.x, other.y);
  else panBy(current.x - previous.x, current.y - previous.y);
});
for (const type of ["pointerup", "pointercancel"]) addEventListener(type, (event) => pointers.delete(event.pointerId));
viewport.addEventListener("dragstart", (event) => event.preventDefault());
viewport.addEventListener("click", (event) => event.detail && dragDistance > DRAG_THRESHOLD && event.preventDefault());

const zoomActions = { in: () => zoomBy(1.5), out: () => zoomBy(1 / 1.5), fit: fitGraph };
document.getElementById("zoom-tools").addEventListener("click", (event) => zoomActions[event.target.dataset.zoom]?.());
viewport.addEventListener("keydown", (event) => {
  const action = {
    ArrowLeft: () => panBy(80, 0),
    ArrowRight: () => panBy(-80, 0),
    ArrowUp: () => panBy(0, 80),
    ArrowDown: () => panBy(0, -80),
    "+": zoomActions.in,
    "=": zoomActions.in,
    "-": zoomActions.out,
    0: fitGraph,
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});

/** Emphasize the arrows of the box that contains `target`, and the boxes at their other ends. */
function highlightNeighbours({ target }) {
  for (const element of canvas.querySelectorAll(".highlighted")) element.classList.remove("highlighted");
  const box = target.closest(".box");
  if (!box) return;
  const { index } = box.dataset;
  for (const arrow of box.parentElement.querySelectorAll(`:scope > [data-from="${index}"], :scope > [data-to="${index}"]`)) {
    const otherIndex = arrow.dataset.from === index ? arrow.dataset.to : arrow.dataset.from;
    for (const element of [arrow, box.parentElement.querySelector(`:scope > [data-index="${otherIndex}"]`)]) element.classList.add("highlighted");
  }
}

viewport.addEventListener("pointerover", highlightNeighbours);
viewport.addEventListener("focusin", (event) => {
  if (event.target === viewport || !event.target.matches(":focus-visible")) return;
  highlightNeighbours(event);
  const [bounds, outer] = [event.target.getBoundingClientRect(), viewport.getBoundingClientRect()];
  if (bounds.left < outer.left || bounds.right > outer.right || bounds.top < outer.top || bounds.bottom > outer.bottom) centerOn(event.target);
});

document.addEventListener("viewchanging", ({ detail }) => {
  const box = detail.link?.matches(".toggle") && detail.link.closest(".box");
  anchor = box ? { name: box.dataset.key, bounds: box.getBoundingClientRect() } : null;
});
document.addEventListener("viewchanged", () => {
  const box = anchor && findBox(anchor.name);
  if (!box || getFittingScale() >= MIN_READABLE_SCALE) return resetView();
  const bounds = box.getBoundingClientRect();
  panBy(anchor.bounds.x - bounds.x, anchor.bounds.y - bounds.y);
});
document.addEventListener("refreshed", drawMinimap);
resetView();
drawMinimap();

// Keep the centre of the view when the window is resized or a phone is rotated.
let viewportWidth = viewport.clientWidth;
addEventListener("resize", () => {
  panBy((viewport.clientWidth - viewportWidth) / 2, 0);
  viewportWidth = viewport.clientWidth;
});
