// Keeps the end of the conversation in sight, unless the reader has scrolled up from it.

import { find } from "../dom.js";

/** Coming down to within this distance of the end counts as reaching it. */
const NEAR_PIXELS = 48;

const thread = find("thread", HTMLElement);
const toEnd = find("to-end", HTMLButtonElement);
let isFollowing = true;
let lastTop = 0;

export function scrollToEnd() {
  thread.scrollTop = thread.scrollHeight;
  lastTop = thread.scrollTop;
  isFollowing = toEnd.hidden = true;
}

/** @param {() => void} change To the conversation's height. */
export function keepingToEnd(change) {
  // The event of a scroll that has just happened may be yet to come.
  noteScroll();
  change();
  if (isFollowing) scrollToEnd();
  else noteScroll();
}

function noteScroll() {
  // In the live view, it has no place.
  if (thread.clientHeight === 0) return;
  const { scrollTop: top, scrollHeight, clientHeight } = thread;
  const distance = scrollHeight - top - clientHeight;
  // Any step up lets go, or a fast reply would pull a slow scroll back.
  if (top < lastTop) isFollowing = distance < 2;
  else if (top > lastTop) isFollowing = distance < NEAR_PIXELS;
  lastTop = top;
  toEnd.hidden = isFollowing || distance < NEAR_PIXELS;
}

thread.addEventListener("scroll", noteScroll);
toEnd.addEventListener("click", () => {
  scrollToEnd();
  thread.focus();
});
// As when a phone's keyboard opens, or the chat comes back into view.
new ResizeObserver(() => isFollowing && scrollToEnd()).observe(thread);
