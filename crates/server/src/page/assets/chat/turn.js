// One turn on the page: the message, the reply, its figures, and what can be done with it.

import { copyButton } from "../clipboard.js";
import { button, html, icon, iconButton, patch } from "../dom.js";
import { counted, duration, number } from "../format.js";
import { Prose } from "../markdown/render.js";
import { explainEnding } from "./endings.js";
import { keepingToEnd } from "./scrolling.js";
import { TokenView } from "./tokens.js";

/** @typedef {import("./conversation.js").Turn} Turn */
/** @typedef {Record<import("./endings.js").Remedy, () => void>} Remedies */

const LABELS = {
  retry: "Try again",
  resume: "Continue",
  edit: "Edit message",
  newChat: "New chat",
  settings: "Open settings",
  key: "Enter key",
};

/** A new reply starts in the form that was last chosen. */
let prefersTokens = false;

export class TurnView {
  #turn;
  #remedies;
  #isLast = true;
  #showsTokens = prefersTokens;
  #shownEnding = "";

  #model = html("h2", { class: "speaker" });
  #thoughts = new Prose();
  #summary = html("summary");
  #reasoning = html("details", { class: "reasoning" }, this.#summary, this.#thoughts.element);
  #answer = new Prose();
  #tokens = new TokenView();
  #waiting = html("p", { class: "waiting" }, "Waiting for the first token…");
  #ending = html("div");
  #figures = html("ul", { class: "figures", "aria-label": "Speed" });
  #toggle = html("button", { type: "button", class: "quiet" }, icon("tokens"), "Probabilities");

  /**
   * @param {Turn} turn
   * @param {Remedies} remedies
   */
  constructor(turn, remedies) {
    this.#turn = turn;
    this.#remedies = remedies;
    this.copy = copyButton("Copy reply", () => turn.reply.content);
    this.retry = iconButton("retry", "Write the reply again", remedies.retry);
    this.edit = iconButton("edit", "Edit the message", remedies.edit);
    this.#reasoning.addEventListener("toggle", () => this.update());
    this.#toggle.addEventListener("click", () => {
      prefersTokens = this.#showsTokens = !this.#showsTokens;
      keepingToEnd(() => this.update());
    });

    const message = html(
      "div",
      { class: "message" },
      html("h2", { class: "unseen" }, "You"),
      turn.pictures.map(({ url, name }) => html("img", { src: url, alt: name })),
      turn.text && html("p", { dir: "auto" }, turn.text),
    );
    const actions = html(
      "div",
      { class: "actions" },
      this.copy,
      this.retry,
      this.edit,
      this.#toggle,
    );
    const reply = html(
      "div",
      { class: "reply" },
      [this.#model, this.#reasoning, this.#waiting, this.#answer.element, this.#tokens.element],
      [this.#ending, html("div", { class: "reply-foot" }, actions, this.#figures)],
    );
    this.element = html("article", { class: "turn" }, message, reply);
  }

  /** @param {boolean} isLast Only the last turn can be changed. */
  update(isLast = this.#isLast) {
    this.#isLast = isLast;
    const { reply } = this.#turn;
    const isRunning = reply.ending === "";
    const showsTokens = this.#showsTokens && reply.tokens.length > 0;
    this.element.ariaBusy = String(isRunning);
    setText(this.#model, reply.model || "Model");
    this.#waiting.hidden = !isRunning || reply.firstTokenSeconds > 0;

    this.#reasoning.hidden = showsTokens || reply.reasoning.trim() === "";
    setText(this.#summary, isRunning && !reply.content ? "Thinking…" : "Reasoning");
    if (this.#reasoning.open) this.#thoughts.show(reply.reasoning);
    this.#answer.element.hidden = showsTokens;
    this.#tokens.element.hidden = !showsTokens;
    if (showsTokens) this.#tokens.show(reply.tokens);
    else this.#answer.show(reply.content);

    this.copy.hidden = !reply.content;
    this.retry.hidden = this.edit.hidden = isRunning || !isLast;
    this.#toggle.hidden = reply.tokens.length === 0;
    this.#toggle.ariaPressed = String(showsTokens);
    const figures = figuresOf(reply).map((text) => html("li", {}, text));
    patch(this.#figures, html("ul", {}, figures));
    this.#showEnding();
  }

  /** What a screen reader says once the reply has ended. */
  spoken() {
    const answer = this.#answer.element;
    const ending = explainEnding(this.#turn.reply);
    const text = answer.hidden ? this.#turn.reply.content : answer.innerText;
    return [text, ending?.title, ending?.text].filter(Boolean).join(" ");
  }

  #showEnding() {
    const { reply } = this.#turn;
    const ending = explainEnding(reply);
    const key = JSON.stringify([ending, this.#isLast]);
    if (key === this.#shownEnding) return;
    this.#shownEnding = key;
    this.#ending.replaceChildren();
    if (!ending) return;
    const isLeftOut = !this.#isLast && !reply.content;
    const text = isLeftOut ? "The model does not see this turn in later ones." : ending.text;
    const remedies = this.#isLast ? ending.remedies : [];
    this.#ending.append(
      html(
        "div",
        { class: reply.ending === "failed" ? "ending failed" : "ending" },
        html("p", {}, html("strong", {}, ending.title), " ", text),
        remedies.map((remedy) => button(LABELS[remedy], this.#remedies[remedy])),
      ),
    );
  }
}

/** @param {import("./conversation.js").Reply} reply */
function figuresOf({ usage, tokensPerSecond, firstTokenSeconds }) {
  if (firstTokenSeconds === 0) return [];
  return [
    ...(tokensPerSecond > 0 ? [`${number(tokensPerSecond)} tokens/s`] : []),
    `first in ${duration(firstTokenSeconds)}`,
    counted(usage.generated, "token"),
    `prompt ${number(usage.prompt)}${usage.cached ? ` (${number(usage.cached)} cached)` : ""}`,
  ];
}

/** @type {(element: HTMLElement, text: string) => void} */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
