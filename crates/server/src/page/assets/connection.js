// Keeps in touch with the server while the page can be seen, and says so when that fails.

import { ApiError, getText, isStarting } from "./api.js";
import { button, find, html } from "./dom.js";
import { askForKey, keys } from "./key.js";
import { addReading, isLiveShown, showNoReadings } from "./live/live.js";
import { refreshModels } from "./models.js";

/** Milliseconds until the next call. */
const PAUSES = { live: 1000, chat: 2000, failed: 2000, noMetrics: 30_000, noKey: Infinity };

const banner = find("banner", HTMLElement);
let isConnected = false;
let wake = () => {};

export async function stayInTouch() {
  keys.addEventListener("accepted", () => wake());
  document.addEventListener("visibilitychange", () => isConnected && wake());
  for (;;) {
    const pause = document.hidden && isConnected ? PAUSES.chat : await call().catch(fail);
    await new Promise((resolve) => {
      wake = () => resolve(undefined);
      if (Number.isFinite(pause)) setTimeout(resolve, pause);
    });
  }
}

async function call() {
  if (!isConnected) {
    if (await isStarting()) {
      say("The server is loading its model. This page goes on when it is ready.");
      return PAUSES.failed;
    }
    await refreshModels();
    isConnected = true;
    say("");
  }
  try {
    addReading(await getText("metrics?format=prometheus"));
  } catch (error) {
    // A proxy may keep this one route to itself.
    if (!(error instanceof ApiError && [403, 404].includes(error.status))) throw error;
    showNoReadings(`/metrics cannot be read. ${error.message}`);
    return PAUSES.noMetrics;
  }
  return isLiveShown() ? PAUSES.live : PAUSES.chat;
}

/** @param {ApiError} error */
function fail(error) {
  isConnected = false;
  showNoReadings("No figures are arriving.");
  if (error.status === 401) {
    say("This server needs an API key.", button("Enter key", askForKey));
    askForKey();
    return PAUSES.noKey;
  }
  const cause = error.code === "unreachable" ? "The server does not answer." : error.message;
  say(`${cause} This page keeps trying.`);
  return PAUSES.failed;
}

/**
 * @param {string} text
 * @param {HTMLElement[]} actions
 */
function say(text, ...actions) {
  // A screen reader would repeat it.
  if (banner.firstChild?.textContent === text) return;
  banner.replaceChildren(...(text ? [html("span", {}, text), ...actions] : []));
}
