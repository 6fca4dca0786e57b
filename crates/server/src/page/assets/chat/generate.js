// Asks the server for a reply, and fills it in as it streams.

import { ApiError, stream } from "../api.js";
import { requestFields, setting } from "../settings.js";
import { messagesOf } from "./conversation.js";

/** @typedef {import("./conversation.js").Reply} Reply */
/** @typedef {import("./conversation.js").Token} Token */
/** @typedef {{token: string, logprob: number, bytes: number[] | null}} Scored */

const ALTERNATIVES = 5;

/**
 * Writes the last turn's reply, or goes on with it if it has begun. A failure is noted there too.
 * @param {import("./conversation.js").Turn[]} turns
 * @param {AbortSignal} signal
 * @param {() => void} onChange
 */
export async function generate(turns, signal, onChange) {
  const { reply } = turns[turns.length - 1];
  const request = {
    model: reply.model || undefined,
    messages: messagesOf(turns, { system: setting("system"), detail: setting("detail") }),
    ...requestFields(),
    ...(reply.content && { continue_final_message: true }),
    stream: true,
    // So that a reply that is stopped has its figures too.
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
  const send = (/** @type {object} */ more) =>
    receive({ ...request, ...more }, reply, signal, onChange);
  try {
    if (setting("probabilities") === "off") await send({});
    else {
      await send({ logprobs: true, top_logprobs: ALTERNATIVES }).catch((error) => {
        // The operator may allow fewer alternatives.
        if (error.param === "top_logprobs") return send({ logprobs: true });
        throw error;
      });
    }
  } catch (error) {
    const { status, code, param, message } =
      error instanceof ApiError ? error : new ApiError(`The reply cannot be read: ${error}`);
    reply.problem = { status, code, param, message };
    reply.ending = signal.aborted ? "stopped" : "failed";
  }
}

/**
 * @param {object} request
 * @param {Reply} reply
 * @param {AbortSignal} signal
 * @param {() => void} onChange
 */
async function receive(request, reply, signal, onChange) {
  const sent = performance.now();
  const addToken = tokenWriter(reply.tokens);
  /** @type {{time: number, generated: number} | undefined} */
  let first;
  let ending = "stop";
  for await (const { choices, usage } of stream("v1/chat/completions", request, signal)) {
    if (usage) {
      const cached = usage.prompt_tokens_details?.cached_tokens ?? 0;
      reply.usage = { prompt: usage.prompt_tokens, cached, generated: usage.completion_tokens };
    }
    for (const { delta, logprobs, finish_reason, arrival_time: time } of choices) {
      reply.content += delta.content ?? "";
      reply.reasoning += delta.reasoning_content ?? "";
      logprobs?.content.forEach(addToken);
      ending = finish_reason ?? ending;

      // The rate goes by the server's clock, since chunks reach a busy or distant page in bunches.
      const { generated } = reply.usage;
      if (!first) reply.firstTokenSeconds = (performance.now() - sent) / 1000;
      first ??= { time, generated };
      reply.tokensPerSecond =
        time > first.time ? (generated - first.generated) / (time - first.time) : 0;
    }
    onChange();
  }
  reply.ending = ending;
}

/**
 * Tokens that spell one character between them become one, with the product of their probabilities.
 * @param {Token[]} tokens
 * @returns {(scored: Scored & {top_logprobs: Scored[]}) => void}
 */
function tokenWriter(tokens) {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  let [heldLogprob, isHolding] = [0, false];
  return ({ token, bytes, logprob, top_logprobs }) => {
    const text = bytes?.length ? decoder.decode(Uint8Array.from(bytes), { stream: true }) : token;
    heldLogprob += logprob;
    // Those of a character's last byte would not be alternatives to the whole of it.
    const alternatives = isHolding ? [] : top_logprobs.map(candidateOf);
    isHolding = text === "" && Boolean(bytes?.length);
    if (isHolding) return;
    tokens.push({ text, probability: probabilityOf(heldLogprob), alternatives });
    heldLogprob = 0;
  };
}

/** @param {Scored} scored */
function candidateOf({ token, bytes, logprob }) {
  const isFragment = token.includes("\ufffd") && bytes;
  const text = isFragment
    ? bytes.map((it) => `\\x${it.toString(16).padStart(2, "0")}`).join("")
    : token;
  return { text, probability: probabilityOf(logprob) };
}

/** @param {number} logprob */
function probabilityOf(logprob) {
  // More digits would only fill the browser's storage.
  return Number(Math.exp(logprob).toPrecision(4));
}
