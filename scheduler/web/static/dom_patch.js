// Updates an element in place, so that the selection, focus, typed input, open details and scroll positions survive.

/** Make `element` equal to `next`, whose nodes it may adopt. */
export function updateElement(element, next) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const selection = captureSelection(element);
  patchElement(element, next);
  if (focused && focused !== document.activeElement) {
    const key = getKey(focused);
    const replacement = focused.isConnected ? focused : key && [...element.querySelectorAll(focused.localName)].find((other) => getKey(other) === key);
    replacement?.focus({ preventScroll: true });
  }
  if (selection) restoreSelection(element, selection);
}

/** Return the identity of `element`, or null. A focused or pressed control must never turn into a different one. */
function getKey(element) {
  const { key, post, body, job } = element.dataset ?? {};
  const identity = element.getAttribute("id") ?? key ?? (post && post + body) ?? element.getAttribute("href") ?? element.getAttribute("name") ?? job;
  return identity ? `${element.localName} ${identity}` : null;
}

function patchElement(element, next) {
  if (element.isEqualNode(next)) return;
  const isUserState = (name) => name === "open" && element.localName === "details";
  for (const name of element.getAttributeNames()) {
    if (!next.hasAttribute(name) && !isUserState(name)) element.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (element.getAttribute(name) !== value && !isUserState(name)) element.setAttribute(name, value);
  }
  const matches = matchChildren(element, next);
  let cursor = element.firstChild;
  const removeAtCursor = () => {
    const removed = cursor;
    cursor = cursor.nextSibling;
    removed.remove();
  };
  for (const child of [...next.childNodes]) {
    const match = matches.get(child);
    while (match && cursor && !(cursor instanceof Element)) removeAtCursor();
    if (child instanceof Text && cursor instanceof Text) {
      if (cursor.data !== child.data) cursor.data = child.data;
      cursor = cursor.nextSibling;
    } else if (match && match === cursor) {
      cursor = cursor.nextSibling;
    } else {
      element.insertBefore(match ?? child, cursor);
    }
    if (match) patchElement(match, child);
  }
  while (cursor) removeAtCursor();
}

/** Return a map from the children of `next` to those of `element`, and remove the children that have no match. */
function matchChildren(element, next) {
  const matches = new Map();
  const unmatched = new Set(element.children);
  const keyFunctions = [(child) => getKey(child) ?? child.outerHTML, (child) => getKey(child) ?? `${child.localName}.${child.classList[0]}`];
  for (const computeKey of keyFunctions) {
    const candidates = Map.groupBy(unmatched, computeKey);
    for (const child of next.children) {
      const match = !matches.has(child) && candidates.get(computeKey(child))?.shift();
      if (!match) continue;
      matches.set(child, match);
      unmatched.delete(match);
    }
  }
  for (const child of unmatched) child.remove();
  return matches;
}

/** Return the selected text and its offset in the text of `element`, or null if `element` does not contain it. */
function captureSelection(element) {
  const range = getSelection().isCollapsed ? null : getSelection().getRangeAt(0);
  if (!range || !element.contains(range.commonAncestorContainer)) return null;
  const preceding = new Range();
  preceding.setStart(element, 0);
  preceding.setEnd(range.startContainer, range.startOffset);
  return { text: range.toString(), offset: preceding.toString().length };
}

/** If the update has changed the selection, select the occurrence of `text` that is nearest to `offset`. */
function restoreSelection(element, { text, offset }) {
  if (!text || captureSelection(element)?.text === text) return;
  const content = element.textContent;
  const [start] = [content.lastIndexOf(text, offset), content.indexOf(text, offset)]
    .filter((index) => index >= 0)
    .sort((a, b) => Math.abs(a - offset) - Math.abs(b - offset));
  if (start !== undefined) getSelection().setBaseAndExtent(...findPosition(element, start), ...findPosition(element, start + text.length));
}

/** Return the text node and the offset in it that correspond to `offset` in the text of `element`. */
function findPosition(element, offset) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && offset > walker.currentNode.length) offset -= walker.currentNode.length;
  return [walker.currentNode, offset];
}
