// The settings dialog. Each field's name is its name in storage, and a number's also in a request.

import { hasKey, setKey } from "./api.js";
import { find } from "./dom.js";
import { Stored } from "./storage.js";

const dialog = find("settings-dialog", HTMLDialogElement);
const form = find("settings-form", HTMLFormElement);
const forgetKey = find("forget-key", HTMLButtonElement);
const fields = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[name]")]);
const stored = new Stored("localStorage", "settings", [{ name: "", value: "" }]);

/** Only valid values. An empty one leaves the choice to the server. */
const values = new Map(fields.map(({ name }) => [name, ""]));

/** @param {string} name */
export function setting(name) {
  return values.get(name) ?? "";
}

/** The fields of a request that the settings give. */
export function requestFields() {
  const numbers = fields.filter(({ type, name }) => type === "number" && setting(name));
  return {
    ...Object.fromEntries(numbers.map(({ name }) => [name, Number(setting(name))])),
    ...(setting("thinking") && { enable_thinking: setting("thinking") === "on" }),
  };
}

export function openSettings() {
  for (const field of fields) field.value = setting(field.name);
  forgetKey.hidden = !hasKey();
  dialog.showModal();
}

function take() {
  for (const field of fields) if (field.validity.valid) values.set(field.name, field.value);
  document.documentElement.dataset.theme = setting("theme");
}

function save() {
  take();
  stored.write([...values].filter(([, value]) => value).map(([name, value]) => ({ name, value })));
}

const saved = stored.read() ?? [];
for (const field of fields) field.value = saved.find((it) => it.name === field.name)?.value ?? "";
take();

form.addEventListener("input", save);
dialog.addEventListener("cancel", (event) => form.reportValidity() || event.preventDefault());
dialog.addEventListener("mousedown", (event) => {
  if (event.target === dialog) form.requestSubmit();
});
find("open-settings", HTMLButtonElement).addEventListener("click", openSettings);
find("reset-settings", HTMLButtonElement).addEventListener("click", () => {
  form.reset();
  save();
});
forgetKey.addEventListener("click", () => {
  setKey("", false);
  location.reload();
});
