// The dialog that asks for the API key.

import { ApiError, getText, setKey } from "./api.js";
import { find } from "./dom.js";

const dialog = find("key-dialog", HTMLDialogElement);
const form = find("key-form", HTMLFormElement);
const field = find("key", HTMLInputElement);
const remember = find("remember-key", HTMLInputElement);
const refusal = find("key-refusal", HTMLElement);

/** Tells of each key that is `accepted`. */
export const keys = new EventTarget();

/** @returns {Promise<boolean>} Whether the server has accepted one. */
export function askForKey() {
  if (!dialog.open) {
    dialog.returnValue = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue !== ""), { once: true });
  });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  refusal.textContent = "";
  setKey(field.value.trim(), remember.checked);
  const error = await getText("v1/models").catch((reason) => reason);
  // Any other answer, such as that of a server that is still starting, comes after the key's check.
  if (error instanceof ApiError && (error.status === 401 || error.code === "unreachable")) {
    setKey("", false);
    refusal.textContent = error.status ? "The server does not accept this key." : error.message;
    field.select();
    return;
  }
  dialog.close("accepted");
  keys.dispatchEvent(new Event("accepted"));
});

find("key-cancel", HTMLButtonElement).addEventListener("click", () => dialog.close());
dialog.addEventListener("close", () => {
  field.value = "";
  refusal.textContent = "";
});
