// The live view: the last five minutes of each replica, as tiles, charts and a table.

import { find, html, patch } from "../dom.js";
import { bytes, duration, number, percent } from "../format.js";
import { Chart, swatch } from "./chart.js";
import { parseReading, sum } from "./readings.js";

/** @typedef {import("./readings.js").Values} Values */
/** @typedef {import("./readings.js").Reading} Reading */
/** @typedef {import("./chart.js").Kind & {of: (it: {now: Values, added: Values}) => number}} Figure */

const KEPT_SECONDS = 300;
/** As in live.css. Further replicas repeat them. */
const LINE_STYLES = 6;

/** @type {(name: string) => Figure["of"]} */
const meanOf = (name) => (it) =>
  it.added[`${name}_seconds_sum`] / it.added[`${name}_seconds_count`];

/** @satisfies {Record<string, Figure>} */
const FIGURES = {
  throughput: {
    title: "Throughput",
    note: "Tokens generated per second",
    of: ({ added }) => added.generated_tokens_total / added.seconds,
    format: number,
    minTop: 10,
  },
  firstToken: {
    title: "Time to first token",
    note: "Mean of the requests that ended",
    of: meanOf("time_to_first_token"),
    format: duration,
    minTop: 0.1,
    isSparse: true,
  },
  perToken: {
    title: "Time per token",
    note: "Mean of the requests that ended",
    of: meanOf("time_per_token"),
    format: duration,
    minTop: 0.01,
    isSparse: true,
  },
  busy: {
    title: "Busy",
    note: "Share of the time spent computing",
    // A step counts when it ends, and may have begun before the previous reading.
    of: ({ added }) => Math.min(1, added.busy_seconds_total / added.seconds),
    format: percent,
    minTop: 1,
  },
  hits: {
    title: "Cache hits",
    note: "Share of prompt tokens found cached",
    of: ({ added }) => Math.min(1, added.cached_tokens_total / added.prompt_tokens_total),
    format: percent,
    minTop: 1,
    isSparse: true,
  },
  memory: {
    title: "Cache memory",
    note: "Running requests and kept prefixes",
    of: ({ now }) => now.cache_bytes,
    format: bytes,
    minTop: 2 ** 21,
    isBinary: true,
  },
};

const view = find("live-view", HTMLElement);
const note = find("live-note", HTMLElement);
const charts = Object.values(FIGURES).map((figure) => ({ figure, chart: new Chart(figure) }));
/** @type {Reading[]} */
let readings = [];

find("charts", HTMLElement).append(...charts.map(({ chart }) => chart.element));
addEventListener("resize", drawLive);

export function isLiveShown() {
  return !view.hidden;
}

/** @param {string} text From `/metrics`. */
export function addReading(text) {
  const reading = parseReading(text, performance.now() / 1000, readings.at(-1));
  readings = [...readings.filter(({ time }) => time > reading.time - KEPT_SECONDS), reading];
  note.textContent = "";
  drawLive();
}

/** @param {string} reason */
export function showNoReadings(reason) {
  if (note.textContent !== reason) note.textContent = reason;
}

export function drawLive() {
  if (view.hidden) return;
  const latest = readings.at(-1);
  const entries = [...(latest?.replicas ?? [])];
  const hasSeveralModels = new Set(entries.map(([, { model }]) => model)).size > 1;
  const replicas = entries.map(([key, { model, number, now }], index) => {
    const history = readings.map((reading) => reading.replicas.get(key));
    const name = hasSeveralModels ? `${model}, replica ${number}` : `Replica ${number}`;
    const added = sum(history.map((it) => it?.added ?? {}));
    return { name, style: index % LINE_STYLES, history, now, added };
  });

  const times = readings.map(({ time }) => time);
  for (const { figure, chart } of charts) {
    const lines = replicas.map(({ name, style, history }) => {
      return { name, style, values: history.map((it) => (it ? figure.of(it) : NaN)) };
    });
    chart.show(times, lines);
  }
  const rates = entries.map(([, replica]) => FIGURES.throughput.of(replica));
  const all = {
    now: sum(replicas.map((it) => it.now)),
    added: sum(replicas.map((it) => it.added)),
  };
  fill("tiles", [
    tile("Tokens per second", number(rates.reduce((one, other) => one + other, latest ? 0 : NaN))),
    tile("Running · waiting", `${number(all.now.running)} · ${number(all.now.waiting)}`),
    tile("Cache hits", percent(FIGURES.hits.of(all))),
    tile("Process memory", bytes(latest?.memory ?? NaN)),
  ]);
  fill(
    "line-names",
    replicas.map(({ name, style }) => html("li", {}, swatch(style), name)),
  );
  fill(
    "replica-rows",
    replicas.map((replica, index) => row(replica, rates[index])),
  );
}

/** @type {(id: string, children: HTMLElement[]) => void} */
function fill(id, children) {
  patch(find(id, HTMLElement), html("div", {}, children));
}

/** @type {(name: string, value: string) => HTMLElement} */
function tile(name, value) {
  return html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, value));
}

/**
 * @param {{name: string, style: number, now: Values, added: Values}} replica
 * @param {number} rate
 */
function row(replica, rate) {
  const { name, style, now } = replica;
  const cells = [
    !now.up ? "Down" : now.takes_work ? "Serving" : "On standby",
    number(now.running),
    number(now.waiting),
    number(rate),
    duration(FIGURES.firstToken.of(replica)),
    duration(FIGURES.perToken.of(replica)),
    percent(FIGURES.hits.of(replica)),
    `${bytes(now.cache_bytes)} of ${bytes(now.cache_capacity_bytes)}`,
  ];
  const head = html("th", { scope: "row" }, swatch(style), name);
  return html(
    "tr",
    { class: !now.up && "down" },
    head,
    cells.map((text) => html("td", {}, text)),
  );
}
