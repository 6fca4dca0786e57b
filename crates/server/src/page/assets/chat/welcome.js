// What an empty chat shows: some first questions, or how to call a model that does not chat.

import { hasKey } from "../api.js";
import { button, html } from "../dom.js";
import { number } from "../format.js";
import { codeBlock } from "../markdown/render.js";
import { canChat } from "../models.js";

const QUESTIONS = [
  "Why is the sky blue?",
  "Write a Python function that reverses a string.",
  "Give me three tips for sleeping well.",
];
const OTHER_TASKS = [
  { task: "embed", does: "makes embeddings", path: "v1/embeddings", body: { input: "Hello" } },
  {
    task: "rank",
    does: "ranks documents",
    path: "v1/rerank",
    body: { query: "A fruit", documents: ["An apple", "A bus"] },
  },
  { task: "score", does: "scores text", path: "v1/reward", body: { input: "Hello" } },
];

/**
 * @param {import("../models.js").Model | undefined} model
 * @param {(question: string) => void} ask
 * @returns {HTMLElement[]}
 */
export function welcome(model, ask) {
  if (!model) return [];
  const other = !canChat(model) && OTHER_TASKS.find(({ task }) => model.tasks?.includes(task));
  if (other) {
    return [
      html("h2", {}, `${model.id} ${other.does}`),
      html("p", {}, "It does not chat. Call it like this, and watch it work in the live view."),
      codeBlock("sh", curl(other.path, { model: model.id, ...other.body })),
    ];
  }
  const facts = [
    model.max_model_len && `${number(model.max_model_len)} tokens of context`,
    model.input_modalities?.includes("image") && "takes images",
    model.tasks === null && "loads with the first message",
  ];
  const questions = QUESTIONS.map((question) => button(question, () => ask(question)));
  return [
    html("h2", {}, `Chat with ${model.id}`),
    html("p", {}, facts.filter(Boolean).join(" · ")),
    html("div", { class: "questions" }, questions),
  ];
}

/** @type {(path: string, body: object) => string} */
function curl(path, body) {
  const quoted = (/** @type {string} */ text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(new URL(path, location.href).href)}`,
    ...(hasKey() ? ['-H "Authorization: Bearer $KEY"'] : []),
    `-d ${quoted(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}
