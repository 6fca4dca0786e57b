// Starts the page, and switches between its two views.

import { startChat } from "./chat/chat.js";
import { stayInTouch } from "./connection.js";
import { find } from "./dom.js";
import { drawLive } from "./live/live.js";

function showView() {
  const shown = location.hash === "#live" ? "live" : "chat";
  for (const view of ["chat", "live"]) {
    find(`${view}-view`, HTMLElement).hidden = view !== shown;
    find(`${view}-link`, HTMLElement).setAttribute(
      "aria-current",
      view === shown ? "page" : "false",
    );
  }
  document.title = shown === "live" ? "Live · tokenmill" : "tokenmill";
  drawLive();
}

addEventListener("hashchange", showView);
showView();
startChat();
stayInTouch();
