// The served models, and the choice among them.

import { getText } from "./api.js";
import { find, html } from "./dom.js";
import { Stored } from "./storage.js";

/**
 * An entry of `/v1/models`. The lists are null while the model is not in memory.
 * @typedef {object} Model
 * @property {string} id
 * @property {string} root
 * @property {string | null} parent
 * @property {number | null} max_model_len
 * @property {string[] | null} tasks
 * @property {string[] | null} input_modalities
 */

const picker = find("model", HTMLSelectElement);
const stored = new Stored("localStorage", "model", "");
/** @type {Model[]} */
let listed = [];

/** Tells of each `change` to the list or the choice. */
export const models = new EventTarget();

/** @param {string} id */
export function findModel(id) {
  return listed.find((model) => model.id === id);
}

export function chosenModel() {
  return findModel(picker.value);
}

/** @param {Model | undefined} model Given the benefit of the doubt until it has loaded. */
export function canChat(model) {
  return model?.tasks?.includes("generate") ?? true;
}

/** @param {Model | undefined} model Likewise. */
export function takesImages(model) {
  return model !== undefined && (model.input_modalities?.includes("image") ?? true);
}

export async function refreshModels() {
  /** @type {Model[]} */
  const all = JSON.parse(await getText("v1/models")).data;
  // An alias would only repeat its model.
  listed = all.filter(({ id, root, parent }) => !root || id === root || parent);
  const wanted = picker.value || (stored.read() ?? "");
  const chosen = findModel(wanted) ?? listed.find(canChat) ?? listed[0];
  picker.replaceChildren(
    ...listed.map(({ id }) => html("option", { value: id, selected: id === chosen.id }, id)),
  );
  picker.hidden = listed.length === 0;
  models.dispatchEvent(new Event("change"));
}

picker.addEventListener("change", () => {
  stored.write(picker.value);
  models.dispatchEvent(new Event("change"));
});
