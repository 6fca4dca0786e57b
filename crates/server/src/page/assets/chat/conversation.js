// The conversation: its shape, its messages in a request, and its copy that outlasts a reload.

import { Stored } from "../storage.js";

/** @typedef {{text: string, probability: number}} Candidate */
/** @typedef {Candidate & {alternatives: Candidate[]}} Token */
/** @typedef {{name: string, url: string}} Picture */
/**
 * @typedef {object} Reply
 * @property {string} model
 * @property {number} context The model's, or 0 if that is not known.
 * @property {string} content
 * @property {string} reasoning
 * @property {Token[]} tokens
 * @property {string} ending Empty while it runs. Then a finish reason, `stopped` or `failed`.
 * @property {{status: number, code: string, param: string, message: string}} problem If it failed.
 * @property {{prompt: number, cached: number, generated: number}} usage In tokens.
 * @property {number} firstTokenSeconds 0 until it is known, like the next.
 * @property {number} tokensPerSecond
 */
/** @typedef {{text: string, pictures: Picture[], reply: Reply}} Turn */

const CANDIDATE = { text: "", probability: 0 };
const stored = new Stored("sessionStorage", "conversation", [
  {
    text: "",
    pictures: [{ name: "", url: "" }],
    reply: { ...emptyReply(), tokens: [{ ...CANDIDATE, alternatives: [CANDIDATE] }] },
  },
]);

/** @returns {Reply} */
export function emptyReply() {
  return {
    model: "",
    context: 0,
    content: "",
    reasoning: "",
    tokens: [],
    ending: "",
    problem: { status: 0, code: "", param: "", message: "" },
    usage: { prompt: 0, cached: 0, generated: 0 },
    firstTokenSeconds: 0,
    tokensPerSecond: 0,
  };
}

/** @returns {Turn[]} */
export function restore() {
  const turns = stored.read() ?? [];
  for (const { reply } of turns) reply.ending ||= "stopped";
  return turns;
}

/**
 * False if even without its probabilities it does not fit.
 * @param {Turn[]} turns
 */
export function keep(turns) {
  const light = () => turns.map((turn) => ({ ...turn, reply: { ...turn.reply, tokens: [] } }));
  return stored.write(turns) || stored.write(light());
}

/**
 * An earlier turn that got no answer is left out. It may be what the server refused, and many
 * templates want the speakers to alternate.
 * @param {Turn[]} turns
 * @param {{system: string, detail: string}} options
 */
export function messagesOf(turns, { system, detail }) {
  /** @type {object[]} */
  const messages = system ? [{ role: "system", content: system }] : [];
  for (const turn of turns) {
    const { text, pictures, reply } = turn;
    if (!reply.content && turn !== turns.at(-1)) continue;
    const images = pictures.map(({ url }) => {
      return { type: "image_url", image_url: { url, detail: detail || undefined } };
    });
    const content = images.length > 0 ? [...images, { type: "text", text }] : text;
    messages.push({ role: "user", content });
    if (reply.content) {
      const reasoning_content = reply.reasoning || undefined;
      messages.push({ role: "assistant", content: reply.content, reasoning_content });
    }
  }
  return messages;
}
