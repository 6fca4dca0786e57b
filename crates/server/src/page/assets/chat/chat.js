// The chat view: its turns, and the one reply that may be running.

import { announce, find } from "../dom.js";
import { askForKey } from "../key.js";
import { chosenModel, findModel, models, refreshModels } from "../models.js";
import { openSettings } from "../settings.js";
import { currentDraft, focusComposer, setBusy, setDraft, startComposer, warn } from "./composer.js";
import { emptyReply, keep, restore } from "./conversation.js";
import { generate } from "./generate.js";
import { keepingToEnd, scrollToEnd } from "./scrolling.js";
import { TurnView } from "./turn.js";
import { welcome } from "./welcome.js";

/** The page often shares its cores with the model, so it draws seldom, and less if that is slow. */
const MIN_DRAW_PAUSE_MS = 50;
const PAUSE_PER_DRAW_TIME = 8;

const turnList = find("turns", HTMLElement);
const greeting = find("welcome", HTMLElement);

const turns = restore();
/** @type {TurnView[]} */
const views = [];
/** @type {AbortController | undefined} */
let running;

/** @type {import("./turn.js").Remedies} */
const remedies = {
  retry() {
    turns[turns.length - 1].reply = emptyReply();
    run();
  },
  resume: run,
  edit() {
    const { text, pictures } = turns[turns.length - 1];
    const draft = currentDraft();
    dropTurnsFrom(turns.length - 1);
    setDraft({
      text: `${text}\n\n${draft.text}`.trim(),
      pictures: [...pictures, ...draft.pictures],
    });
  },
  newChat() {
    location.hash = "chat";
    dropTurnsFrom(0);
  },
  settings: openSettings,
  async key() {
    if (await askForKey()) remedies.retry();
  },
};

export function startChat() {
  startComposer({ onSend: send, onStop: () => running?.abort() });
  for (const turn of turns) addView(turn);
  showTurns();
  scrollToEnd();

  models.addEventListener("change", showWelcome);
  find("new-chat", HTMLButtonElement).addEventListener("click", remedies.newChat);
  addEventListener("pagehide", () => running && keep(turns));
  addEventListener("keydown", (event) => {
    const isTaken = event.defaultPrevented || document.querySelector("dialog[open]");
    if (event.key === "Escape" && !isTaken) running?.abort();
  });
}

/** @param {import("./composer.js").Draft} draft */
function send(draft) {
  const turn = { ...draft, reply: emptyReply() };
  turns.push(turn);
  addView(turn);
  run();
}

/** Has the chosen model write the last turn's reply. */
async function run() {
  const { reply } = turns[turns.length - 1];
  const view = views[views.length - 1];
  const model = chosenModel();
  const own = (running = new AbortController());
  reply.model = model?.id ?? "";
  reply.ending = "";
  setBusy(true);
  showTurns();
  // The button that started this may be gone.
  focusComposer();
  scrollToEnd();
  announce("Replying.");

  const draw = () => keepingToEnd(() => view.update());
  await generate(turns, own.signal, throttled(draw));
  // After a chunk that could not be read, the server would go on.
  own.abort();
  // A model that this has loaded only now says what it takes.
  if (model?.tasks === null) await refreshModels().catch(() => {});
  if (running !== own) return;
  running = undefined;
  reply.context = findModel(reply.model)?.max_model_len ?? 0;
  setBusy(false);
  draw();
  announce(view.spoken());
  if (!keep(turns)) warn("The browser cannot store this chat, so a reload will clear it.");
}

/** @param {import("./conversation.js").Turn} turn */
function addView(turn) {
  const view = new TurnView(turn, remedies);
  views.push(view);
  turnList.append(view.element);
}

/** @param {number} index */
function dropTurnsFrom(index) {
  running?.abort();
  running = undefined;
  turns.length = index;
  for (const view of views.splice(index)) view.element.remove();
  keep(turns);
  warn("");
  setBusy(false);
  showTurns();
  scrollToEnd();
  focusComposer();
}

function showTurns() {
  for (const view of views) view.update(view === views.at(-1));
  showWelcome();
}

function showWelcome() {
  greeting.hidden = turns.length > 0;
  greeting.replaceChildren(...welcome(chosenModel(), (text) => send({ text, pictures: [] })));
}

/** @param {() => void} draw */
function throttled(draw) {
  let [isDue, earliest] = [false, 0];
  return () => {
    if (isDue) return;
    isDue = true;
    setTimeout(() => {
      const began = performance.now();
      isDue = false;
      draw();
      const now = performance.now();
      earliest = now + Math.max(MIN_DRAW_PAUSE_MS, (now - began) * PAUSE_PER_DRAW_TIME);
    }, earliest - performance.now());
  };
}
