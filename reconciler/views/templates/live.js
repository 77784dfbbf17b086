
// Asks for the page again and again, and changes only what differs, so that the reader keeps their place.
const PAUSE_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 10000;

const kindOf = (node) => `${node.nodeName}#${node.id ?? ""}`;

function updateChildren(shown, fresh) {
  const spare = Map.groupBy(shown.childNodes, kindOf);
  const nodes = [...fresh.childNodes].map((node) => {
    const match = spare.get(kindOf(node))?.shift();
    if (match) update(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // A node that is moved loses the focus, so the others are placed around the one that has it.
  let following = null;
  for (const node of nodes.reverse()) {
    const isPlaced = node.parentNode === shown && (node.nextSibling === following || node.contains(document.activeElement));
    if (!isPlaced) shown.insertBefore(node, following);
    following = node;
  }
}

function update(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (listings.has(shown)) {
    listings.get(shown).replace(fresh);
  } else {
    for (const name of shown.getAttributeNames()) {
      if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    updateChildren(shown, fresh);
  }
}

async function freshPage() {
  // A request may not have the user and the password that the page's address can have.
  const reply = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!page.getElementById("updated")) throw new RangeError(`the answer has status ${reply.status}`);
  return page;
}

function showLoss(error) {
  const since = document.querySelector("#updated time").textContent;
  const cause = error instanceof RangeError ? `: ${error.message}` : "";
  const text = `No contact with the server${cause}. This is how things stood at ${since}. Still trying.`;
  const notice = document.getElementById("connection");
  if (notice.textContent !== text) notice.textContent = text;
  document.title = "No contact · reconciler";
}

async function follow() {
  const started = performance.now();
  try {
    const page = await freshPage();
    for (const part of ["header", "main"]) update(document.querySelector(part), page.querySelector(part));
    startListings();
    document.title = page.title;
    document.getElementById("connection").textContent = "";
  } catch (error) {
    showLoss(error);
  }
  // A server that is slow to answer is asked less often.
  setTimeout(follow, Math.min(PATIENCE_MILLISECONDS, Math.max(PAUSE_MILLISECONDS, 4 * (performance.now() - started))));
}

setTimeout(follow, PAUSE_MILLISECONDS);
