// What an empty chat shows: some first questions, or how to call a model that does not chat.

import { getText, hasKey, post } from "../api.js";
import { button, html } from "../dom.js";
import { number } from "../format.js";
import { codeBlock } from "../markdown/render.js";
import { canChat } from "../models.js";

const QUESTIONS = [
  "Why is the sky blue?",
  "Write a Python function that reverses a string.",
  "Give me three tips for sleeping well.",
];
const SAMPLE = "Hello";
const OTHER_TASKS = [
  { task: "embed", does: "makes embeddings", path: "v1/embeddings", body: { input: SAMPLE } },
  {
    task: "rank",
    does: "ranks documents",
    path: "v1/rerank",
    body: { query: "A fruit", documents: ["An apple", "A bus"] },
  },
  {
    task: "score",
    does: "scores text",
    path: "v1/reward",
    body: { messages: [{ role: "user", content: SAMPLE }] },
  },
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
      example(model.id, other),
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

/** @type {(model: string, task: (typeof OTHER_TASKS)[number]) => HTMLElement} */
function example(model, { task, path, body }) {
  const request = (/** @type {object} */ body) => codeBlock("sh", curl(path, { model, ...body }));
  if (task !== "score") return request(body);
  const place = html("div");
  const remark = `It has no chat template, so these are the ids of “${SAMPLE}” from /tokenize.`;
  idsIfNoTemplate(model)
    .catch(() => undefined)
    .then((ids) => {
      if (ids) place.append(request({ messages: ids }), html("p", {}, remark));
      else place.append(request(body));
    });
  return place;
}

/**
 * With no template a decoder scores only token ids. The API does not tell it from an encoder.
 * @param {string} model
 * @returns {Promise<number[] | undefined>}
 */
async function idsIfNoTemplate(model) {
  const info = JSON.parse(await getText(`tokenizer_info?${new URLSearchParams({ model })}`));
  if (info.chat_template) return undefined;
  return (await post("tokenize", { model, prompt: SAMPLE })).tokens;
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
