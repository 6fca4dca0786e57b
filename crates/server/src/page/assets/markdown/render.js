// Markdown as nodes. HTML stays text, and an image is only a link, so nothing is ever fetched.

import { copyButton } from "../clipboard.js";
import { html, patch } from "../dom.js";
import { parseBlocks } from "./blocks.js";
import { highlight } from "./highlight.js";
import { parseInline } from "./inline.js";

/** @typedef {import("./blocks.js").Block} Block */

/** Deeper emphasis is left out, and its text kept. */
const MAX_NESTING = 16;
/** The page and each speaker have the levels above these. */
const HEADINGS = /** @type {const} */ (["h3", "h4", "h5", "h6", "h6", "h6"]);

/** Shows a text that may grow. Only the blocks that have changed are built again. */
export class Prose {
  element = html("div", { class: "prose" });
  #text = "";
  /** @type {{source: string, element: HTMLElement}[]} */
  #shown = [];

  /** @param {string} text */
  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    const blocks = parseBlocks(text);
    for (const { element } of this.#shown.splice(blocks.length)) element.remove();
    blocks.forEach((block, index) => {
      const source = JSON.stringify(block);
      this.#shown[index] ??= { source: "", element: this.element.appendChild(html("div")) };
      const shown = this.#shown[index];
      if (shown.source !== source) patch(shown.element, html("div", {}, build(block)));
      shown.source = source;
    });
  }
}

/**
 * @param {string} language
 * @param {string} text
 */
export function codeBlock(language, text) {
  const copy = copyButton("Copy code", (button) => {
    return button.closest(".code")?.querySelector("code")?.textContent ?? "";
  });
  const bar = html("div", { class: "code-bar" }, html("span", {}, language), copy);
  const code = html("pre", { tabindex: 0 }, html("code", {}, highlight(language, text)));
  return html("div", { class: "code" }, bar, code);
}

/**
 * @param {Block} block
 * @returns {HTMLElement}
 */
function build(block) {
  switch (block.type) {
    case "paragraph":
      return html("p", { dir: "auto" }, inline(block.text));
    case "heading":
      return html(HEADINGS[block.level - 1], { dir: "auto" }, inline(block.text));
    case "code":
      return codeBlock(block.language, block.text);
    case "rule":
      return html("hr");
    case "quote":
      return html("blockquote", {}, block.blocks.map(build));
    case "list": {
      const items = block.items.map((blocks) => html("li", {}, blocks.map(build)));
      return html(block.start === undefined ? "ul" : "ol", { start: block.start }, items);
    }
    case "table":
      return table(block);
  }
}

/** @param {Extract<Block, {type: "table"}>} block */
function table({ alignments, head, rows }) {
  const row = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ cells) => {
    // Text beyond the last column stays, in that column.
    const last = alignments.length - 1;
    const texts = [...cells.slice(0, last), cells.slice(last).join(" | ")];
    const built = alignments.map((it, at) => html(tag, { class: it }, inline(texts[at] ?? "")));
    return html("tr", {}, built);
  };
  const body = html(
    "tbody",
    {},
    rows.map((cells) => row("td", cells)),
  );
  const whole = html("table", {}, html("thead", {}, row("th", head)), body);
  return html(
    "div",
    { class: "scrolls", tabindex: 0, role: "group", "aria-label": "Table" },
    whole,
  );
}

/** @param {string} text */
function inline(text) {
  const root = document.createDocumentFragment();
  /** @type {(DocumentFragment | HTMLElement)[]} */
  const parents = [root];
  for (const piece of parseInline(text)) {
    const parent = parents[parents.length - 1];
    if (piece.type === "text") parent.append(piece.text);
    else if (piece.type === "code") parent.append(html("code", {}, piece.text));
    else if (piece.type === "break") parent.append(html("br"));
    else if (piece.type === "close") parents.pop();
    else if (parents.length > MAX_NESTING) parents.push(parent);
    else if (piece.type === "open") parents.push(parent.appendChild(html(piece.tag)));
    else if (piece.type === "link") {
      const isInLink = parents.some((it) => it instanceof HTMLAnchorElement);
      const element = isInLink ? undefined : link(piece.address);
      parents.push(element ? parent.appendChild(element) : parent);
      if (piece.isImage) (element ?? parent).append("Image: ");
    }
  }
  return root;
}

/** @param {string} address One that `parseInline` has accepted. */
function link(address) {
  const { href } = new URL(address);
  return html("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}
