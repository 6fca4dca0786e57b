// What to tell of a reply that did not simply finish, and what to offer.

import { number } from "../format.js";

/** @typedef {"retry" | "resume" | "edit" | "newChat" | "settings" | "key"} Remedy */
/** @typedef {{title: string, text: string, remedies: Remedy[]}} Ending */

/**
 * @param {import("./conversation.js").Reply} reply
 * @returns {Ending | undefined}
 */
export function explainEnding(reply) {
  /** @type {Remedy} */
  const goOn = reply.content ? "resume" : "retry";
  if (reply.ending === "failed") return explainProblem(reply.problem);
  if (reply.ending === "stopped") return { title: "Stopped.", text: "", remedies: [goOn] };
  if (reply.ending !== "length") return undefined;
  const title = "The reply was cut short.";
  if (reply.context > 0 && reply.usage.prompt + reply.usage.generated >= reply.context) {
    const text = `The chat has filled the model's context of ${number(reply.context)} tokens.`;
    return { title, text, remedies: ["newChat"] };
  }
  const text = `It reached its limit of ${number(reply.usage.generated)} tokens.`;
  return { title, text, remedies: [goOn, "settings"] };
}

/**
 * @param {import("./conversation.js").Reply["problem"]} problem
 * @returns {Ending}
 */
function explainProblem({ status, code, param, message }) {
  /** @type {(title: string, text: string, ...remedies: Remedy[]) => Ending} */
  const ending = (title, text, ...remedies) => ({ title, text, remedies });
  if (code === "unreachable") {
    const text = "Check that tokenmill is still running, and try again.";
    return ending("The connection to the server was lost.", text, "retry");
  }
  if (code === "context_length_exceeded") {
    const text = `${message} Shorten the message, start a new chat, or serve with a larger --ctx.`;
    return ending("This chat is too long for the model.", text, "edit", "newChat");
  }
  if (status === 401) return ending("The API key is missing or wrong.", "", "key");
  if (status === 413) return ending("This chat is too large to send.", message, "edit", "newChat");
  if (status === 422) return ending("The server refuses a setting.", message, "settings", "retry");
  if ([429, 503].includes(status)) return ending("The server is busy.", message, "retry");
  if (param.startsWith("messages")) {
    return ending("The model cannot read this chat.", message, "edit", "newChat");
  }
  return ending("The reply failed.", message, "retry");
}
