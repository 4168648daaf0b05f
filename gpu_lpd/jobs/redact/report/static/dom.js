// DOM construction. String children become text nodes, so a file name is never parsed as markup.

export const getElement = id => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Make `children` the content of `parent`. Nodes that stay keep their focus and decoded pixels. */
export function setChildren(parent, children) {
  const retained = new Set(children);
  for (const child of [...parent.childNodes]) if (!retained.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/** Wrap `compute` so that it runs once for each object that is passed as its first argument. */
export function memoize(compute) {
  const results = new WeakMap();
  return (key, ...rest) => {
    if (!results.has(key)) results.set(key, compute(key, ...rest));
    return results.get(key);
  };
}

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
