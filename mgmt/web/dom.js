// Making and updating elements. Strings only ever become text or attribute values, never markup.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onclose", "oncancel", "onkeydown",
  "onpointermove", "onpointerleave", "onblur"];

const isAbsent = (value) => value === null || value === undefined || value === false;
const flattened = (children) => children.flat(Infinity).filter((child) => !isAbsent(child) && child !== "");

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (!isAbsent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattened(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const keyOf = (node) => node.dataset?.key;

function become(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  update(old, [...fresh.childNodes]);
}

// Gives `parent` these children, changing only what differs, so that a refresh keeps focus and selection.
// An element with a data-key never turns into another's: a button must not change its vdisk under the keyboard.
export function update(parent, ...children) {
  const wanted = flattened(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.children]) if (keyOf(old) !== undefined && !keys.has(keyOf(old))) old.remove();
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (old?.nodeName === fresh.nodeName && keyOf(old) === keyOf(fresh)) become(old, fresh);
    else parent.insertBefore(fresh, old ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}
