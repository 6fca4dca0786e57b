// Building nodes. Strings only ever become text nodes and attribute values, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | EventListener>} Attributes */

/**
 * A function among the attributes is a listener, as in `{onclick}`. False ones are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} [attributes]
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  // First, since with `dir="auto"` each new child would have the direction worked out again.
  for (const child of children.flat()) if (child) element.append(child);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * Gives `target` the children of `wanted`, keeping the nodes that it already has where it can, so
 * that a selection, the focus and scroll positions outlast an update.
 * @param {Node} target
 * @param {Node} wanted
 */
export function patch(target, wanted) {
  const olds = [...target.childNodes];
  const news = [...wanted.childNodes];
  news.forEach((node, index) => {
    const old = olds[index];
    if (!old) {
      target.appendChild(node);
    } else if (old instanceof Text && node instanceof Text) {
      if (node.data.startsWith(old.data)) old.appendData(node.data.slice(old.length));
      else old.data = node.data;
    } else if (!old.cloneNode().isEqualNode(node.cloneNode())) {
      old.replaceWith(node);
    } else if (!(old instanceof HTMLButtonElement)) {
      patch(old, node);
    }
  });
  for (const old of olds.slice(news.length)) old.remove();
}

/**
 * An element of index.html.
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`#${id} is not an ${type.name}`);
  return element;
}

/** @param {string} name A symbol of index.html. */
export function icon(name) {
  return svg(
    "svg",
    { class: "icon", "aria-hidden": "true" },
    svg("use", { href: `#icon-${name}` }),
  );
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick) {
  return html("button", { type: "button", class: "outlined", onclick }, label);
}

/**
 * @param {string} name
 * @param {string} label
 * @param {EventListener} onclick
 */
export function iconButton(name, label, onclick) {
  const attributes = { type: "button", class: "quiet", "aria-label": label, title: label, onclick };
  return html("button", attributes, icon(name));
}

/** @param {string} text For a screen reader to say. */
export function announce(text) {
  find("announcer", HTMLElement).replaceChildren(html("p", {}, text));
}
