// Buttons that copy.

import { announce, html, icon, iconButton } from "./dom.js";

const CONFIRMATION_MS = 1500;

/**
 * @param {string} label
 * @param {(button: HTMLElement) => string} read Called at each click.
 */
export function copyButton(label, read) {
  const button = iconButton("copy", label, async () => {
    const isCopied = await copy(read(button));
    button.focus();
    button.replaceChildren(icon(isCopied ? "check" : "close"));
    announce(isCopied ? "Copied." : "The browser does not let this page copy.");
    setTimeout(() => button.replaceChildren(icon("copy")), CONFIRMATION_MS);
  });
  return button;
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that came over plain HTTP from another machine has no `navigator.clipboard`.
    const field = html("textarea", { class: "unseen", readonly: true }, text);
    document.body.append(field);
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    return isCopied;
  }
}
