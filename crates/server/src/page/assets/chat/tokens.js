// A reply as its tokens, each marked by how probable it was, with the alternatives of one of them.

import { html } from "../dom.js";
import { percent } from "../format.js";

/** @typedef {import("./conversation.js").Token} Token */

/** Each has a colour and a kind of underline. */
const BANDS = [
  { from: 0.8, name: "sure", label: "80–100%" },
  { from: 0.4, name: "likely", label: "40–80%" },
  { from: 0.1, name: "unsure", label: "10–40%" },
  { from: 0, name: "rare", label: "under 10%" },
];
const GAP_PIXELS = 6;

let viewCount = 0;

export class TokenView {
  #id = `tokens-${viewCount++}`;
  /** @type {Token[]} */
  #tokens = [];
  #active = -1;
  #card = html("div", {
    id: `${this.#id}-card`,
    class: "token-card",
    role: "tooltip",
    hidden: true,
  });
  // One stop for Tab, however long the reply is.
  #list = html("div", {
    class: "token-list",
    role: "listbox",
    tabindex: 0,
    "aria-orientation": "horizontal",
    "aria-label": "Tokens and their probabilities",
  });
  element = html("div", { class: "tokens" }, this.#list, legend(), this.#card);

  constructor() {
    const list = this.#list;
    const point = (/** @type {Event} */ { target }) => {
      const index = [...list.children].indexOf(/** @type {Element} */ (target));
      if (index >= 0) this.#activate(index);
    };
    list.addEventListener("mouseover", point);
    list.addEventListener("click", point);
    list.addEventListener("keydown", (event) => this.#onKey(event));
    list.addEventListener("focus", () => this.#activate(Math.max(this.#active, 0)));
    list.addEventListener("blur", () => (this.#card.hidden = true));
    // What a tap, a click or a key has chosen stays, wherever a mouse may be.
    list.addEventListener("mouseleave", () => {
      if (document.activeElement !== list) this.#card.hidden = true;
    });
  }

  /** @param {Token[]} tokens The same list as before, perhaps grown, or a new one. */
  show(tokens) {
    if (tokens !== this.#tokens) {
      this.#list.replaceChildren();
      this.#list.removeAttribute("aria-activedescendant");
      [this.#tokens, this.#active, this.#card.hidden] = [tokens, -1, true];
    }
    // Or each token would have the direction of all worked out again.
    this.#list.removeAttribute("dir");
    for (let index = this.#list.childElementCount; index < tokens.length; index++) {
      const { text, probability } = tokens[index];
      const attributes = {
        id: `${this.#id}-${index}`,
        role: "option",
        class: `token ${bandOf(probability)}`,
        "aria-label": `${text.trim() || visible(text)}, ${percent(probability)}`,
      };
      this.#list.append(html("span", attributes, text.replaceAll("\n", "↵\n") || visible(text)));
    }
    this.#list.dir = "auto";
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const [at, last] = [this.#active, this.#list.childElementCount - 1];
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last };
    const wanted = moves[event.key];
    if (wanted !== undefined) {
      this.#activate(Math.min(Math.max(wanted, 0), last));
      this.#list.children[this.#active]?.scrollIntoView({ block: "nearest" });
    } else if (event.key === "Escape" && !this.#card.hidden) this.#card.hidden = true;
    else return;
    event.preventDefault();
  }

  /** @param {number} index */
  #activate(index) {
    const [old, option] = [this.#list.children[this.#active], this.#list.children[index]];
    if (!option) return;
    this.#active = index;
    this.#card.replaceChildren(...candidates(this.#tokens[index]));
    this.#card.hidden = false;
    old?.removeAttribute("aria-selected");
    old?.removeAttribute("aria-describedby");
    option.setAttribute("aria-selected", "true");
    option.setAttribute("aria-describedby", this.#card.id);
    this.#list.setAttribute("aria-activedescendant", option.id);
    this.#place(option.getClientRects()[0]);
  }

  /** @param {DOMRect} token The card goes below it, or above if that has more room. */
  #place(token) {
    const { offsetWidth: width, offsetHeight: height, style } = this.#card;
    const frame = this.element.getBoundingClientRect();
    const view = (this.element.closest(".thread") ?? document.body).getBoundingClientRect();
    const [above, below] = [token.top - view.top, view.bottom - token.bottom];
    const goesAbove = below < height + GAP_PIXELS && above > below;
    const top = goesAbove ? token.top - height - GAP_PIXELS : token.bottom + GAP_PIXELS;
    style.top = `${top - frame.top}px`;
    style.left = `${Math.max(0, Math.min(token.left - frame.left, frame.width - width))}px`;
  }
}

/** @param {Token} token */
function candidates(token) {
  const isListed = token.alternatives.some(({ text }) => text === token.text);
  const all = isListed ? token.alternatives : [...token.alternatives, token];
  const chosen = all.find(({ text }) => text === token.text);
  return all.map((candidate) => {
    const bar = html("span", { class: "bar" });
    bar.style.width = `${candidate.probability * 100}%`;
    return html(
      "div",
      { class: candidate === chosen ? "candidate chosen" : "candidate" },
      html("code", {}, visible(candidate.text)),
      candidate === chosen && html("span", { class: "unseen" }, "chosen"),
      html("span", { class: "track" }, bar),
      html("span", { class: "share" }, percent(candidate.probability)),
    );
  });
}

function legend() {
  const bands = BANDS.map(({ name, label }) => html("span", { class: `token ${name}` }, label));
  const hint = html("span", { class: "hint" }, "Point, tap or use ← → for alternatives");
  return html("p", { class: "legend" }, html("span", {}, "Probability"), bands, hint);
}

/** @param {number} probability */
function bandOf(probability) {
  return BANDS.find(({ from }) => probability >= from)?.name;
}

/** @param {string} text */
function visible(text) {
  return text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥") || "∅";
}
