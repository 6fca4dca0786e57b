// Where a message is written, and pictures are attached by button, paste or drop.

import { announce, find, html, icon, iconButton } from "../dom.js";
import { canChat, chosenModel, models, takesImages } from "../models.js";
import { readPicture } from "./pictures.js";

/** @typedef {import("./conversation.js").Picture} Picture */
/** @typedef {{text: string, pictures: Picture[]}} Draft */

const form = find("composer", HTMLFormElement);
const field = find("message", HTMLTextAreaElement);
const attach = find("attach", HTMLButtonElement);
const filePicker = find("files", HTMLInputElement);
const attached = find("attached", HTMLElement);
const send = find("send", HTMLButtonElement);
const note = find("composer-note", HTMLElement);
/** There, Enter is the only way to a new line, and the focus brings up a keyboard. */
const touchScreen = matchMedia("(pointer: coarse)");

/** @type {Picture[]} */
let pictures = [];
let isBusy = false;
/** Files that are still being read. */
let reading = 0;

/** @param {{onSend: (draft: Draft) => void, onStop: () => void}} handlers */
export function startComposer({ onSend, onStop }) {
  const submit = () => {
    if (isBusy || !isReady()) return;
    const draft = { text: field.value.trim(), pictures };
    setDraft({ text: "", pictures: [] });
    onSend(draft);
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (isBusy) onStop();
    else submit();
  });
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (touchScreen.matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    submit();
  });
  field.addEventListener("input", update);
  addEventListener("resize", update);
  addEventListener("hashchange", update);
  models.addEventListener("change", update);
  listenForFiles();
  update();
  if (!touchScreen.matches) field.focus();
}

/** @param {Draft} draft */
export function setDraft(draft) {
  field.value = draft.text;
  setPictures(draft.pictures);
  warn("");
}

/** @returns {Draft} */
export function currentDraft() {
  return { text: field.value, pictures };
}

/** @param {boolean} value Whether a reply is running, so that the button stops it. */
export function setBusy(value) {
  isBusy = value;
  update();
}

export function focusComposer() {
  (touchScreen.matches ? send : field).focus();
}

/** @param {string} text */
export function warn(text) {
  note.textContent = text;
}

function isReady() {
  const hasContent = field.value.trim() !== "" || pictures.length > 0;
  return hasContent && reading === 0 && canChat(chosenModel());
}

function update() {
  const model = chosenModel();
  attach.hidden = !takesImages(model);
  field.disabled = !canChat(model);
  field.placeholder = field.disabled ? "This model does not chat" : "Write a message";
  field.style.height = "auto";
  if (field.value) field.style.height = `${field.scrollHeight}px`;

  const label = isBusy ? "Stop" : "Send";
  if (send.ariaLabel !== label) send.replaceChildren(icon(label.toLowerCase()));
  send.ariaLabel = send.title = label;
  // A button that is really disabled would lose the focus.
  send.ariaDisabled = String(!isBusy && !isReady());
}

/** @param {Picture[]} value */
function setPictures(value) {
  pictures = value;
  const items = pictures.map((picture) => {
    const remove = iconButton("close", `Remove ${picture.name}`, () => {
      setPictures(pictures.filter((other) => other !== picture));
      focusComposer();
    });
    return html("li", {}, html("img", { src: picture.url, alt: picture.name }), remove);
  });
  attached.replaceChildren(...items);
  update();
}

/** @param {File[]} files */
async function addFiles(files) {
  const model = chosenModel();
  if (!takesImages(model)) return warn(`${model?.id ?? "This model"} does not take images.`);
  warn("");
  reading++;
  for (const file of files) {
    try {
      const picture = await readPicture(file);
      setPictures([...pictures, picture]);
      announce(`Attached ${file.name}.`);
    } catch (error) {
      warn(/** @type {Error} */ (error).message);
    }
  }
  reading--;
  update();
}

function listenForFiles() {
  attach.addEventListener("click", () => filePicker.click());
  filePicker.addEventListener("change", () => {
    addFiles([...(filePicker.files ?? [])]);
    filePicker.value = "";
  });
  field.addEventListener("paste", (event) => {
    const data = event.clipboardData;
    // Office programs put a picture of copied text beside it.
    if (!data?.files.length || (data.types.includes("text/html") && data.getData("text"))) return;
    event.preventDefault();
    addFiles([...data.files]);
  });
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      // The browser would leave the page for the file.
      event.preventDefault();
      form.classList.toggle("awaits-drop", type === "dragover" && takesImages(chosenModel()));
      if (type === "drop") addFiles([...event.dataTransfer.files]);
    });
  }
}
