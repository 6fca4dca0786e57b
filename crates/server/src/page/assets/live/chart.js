// A chart of one figure over time, with a line for each replica. A pointer or the arrow keys read
// off the values.

import { html, svg } from "../dom.js";

/** @typedef {{name: string, style: number, values: number[]}} Line Unknown values are NaN. */
/**
 * @typedef {object} Kind
 * @property {string} title
 * @property {string} note
 * @property {(value: number) => string} format
 * @property {number} minTop The axis reaches at least this.
 * @property {boolean} [isSparse] It has values only where something happened, which get dots.
 * @property {boolean} [isBinary] Its axis steps in powers of two.
 */

const HEIGHT = 156;
const MARGIN = { top: 10, right: 8, bottom: 24, left: 58 };
/** The time axis grows in these steps, in seconds. */
const SPANS = [30, 60, 120, 300];

export class Chart {
  #kind;
  #width = 0;
  /** @type {number[]} */
  #times = [];
  /** @type {Line[]} */
  #lines = [];
  /** The time whose values are read off. */
  #picked = NaN;
  #readout = html("div", { class: "readout", hidden: true });
  /** A slider over time, so that a screen reader says the values as the keys move along. */
  #plot = html("div", { class: "plot", tabindex: 0, role: "slider", "aria-valuemax": 0 });

  /** @param {Kind} kind */
  constructor(kind) {
    this.#kind = kind;
    const plot = this.#plot;
    plot.ariaLabel = `${kind.title} over time`;
    const caption = html("figcaption", {}, html("h3", {}, kind.title), html("p", {}, kind.note));
    this.element = html("figure", { class: "card chart" }, caption, plot, this.#readout);

    const point = (/** @type {PointerEvent} */ { clientX }) => {
      const x = clientX - plot.getBoundingClientRect().left;
      const distance = (/** @type {number} */ time) => Math.abs(this.#x(time) - x);
      this.#pick(this.#stops().sort((one, other) => distance(one) - distance(other))[0]);
    };
    plot.addEventListener("pointermove", point);
    plot.addEventListener("pointerdown", point);
    plot.addEventListener("keydown", (event) => this.#onKey(event));
    plot.addEventListener("focus", () => this.#pick(this.#picked || this.#stops().at(-1)));
    plot.addEventListener("blur", () => this.#pick(NaN));
    plot.addEventListener("mouseleave", () => this.#pick(NaN));
  }

  /**
   * @param {number[]} times In seconds, rising.
   * @param {Line[]} lines With a value for each time.
   */
  show(times, lines) {
    [this.#times, this.#lines] = [times, lines];
    this.#draw();
    // A new text every second would keep a screen reader talking.
    if (document.activeElement !== this.#plot) this.#describe();
  }

  /** The times at which some line has a value. */
  #stops() {
    return this.#times.filter((_, at) => this.#lines.some((it) => Number.isFinite(it.values[at])));
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const stops = this.#stops();
    const [at, last] = [stops.indexOf(this.#picked), stops.length - 1];
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last };
    const wanted = moves[event.key];
    if (wanted === undefined) return;
    event.preventDefault();
    this.#pick(stops[Math.min(Math.max(wanted, 0), last)]);
  }

  #pick(time = NaN) {
    if (Object.is(time, this.#picked)) return;
    this.#picked = time;
    this.#draw();
    this.#describe();
  }

  #describe() {
    const time = this.#picked || this.#stops().at(-1);
    const values = time ? this.#valuesAt(time).map(({ name, text }) => `${name}: ${text}`) : [];
    this.#plot.ariaValueMin = String(-this.#span());
    this.#plot.ariaValueNow = String(time ? -this.#age(time) : 0);
    this.#plot.ariaValueText = time ? [ago(this.#age(time)), ...values].join(", ") : "Nothing yet";
  }

  /** @param {number} time */
  #valuesAt(time) {
    const at = this.#times.indexOf(time);
    return this.#lines.map((line) => ({ ...line, text: this.#kind.format(line.values[at]) }));
  }

  /** @param {number} time */
  #age(time) {
    return (this.#times.at(-1) ?? time) - time;
  }

  #span() {
    return SPANS.find((span) => span >= this.#age(this.#times[0] ?? 0)) ?? Math.max(...SPANS);
  }

  /** @param {number} time */
  #x(time) {
    return (
      MARGIN.left + (1 - this.#age(time) / this.#span()) * (this.#width - MARGIN.left - MARGIN.right)
    );
  }

  #draw() {
    const { format, minTop, isSparse, isBinary } = this.#kind;
    const width = (this.#width = this.#plot.clientWidth);
    const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
    const known = this.#lines.flatMap((line) => line.values).filter(Number.isFinite);
    const top = roundUp(
      known.reduce((one, other) => Math.max(one, other), minTop),
      isBinary,
    );
    const y = (/** @type {number} */ value) => bottom - (value / top) * (bottom - MARGIN.top);

    const grid = [0, top / 2, top].flatMap((value) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg(
        "text",
        { x: left - 8, y: y(value) + 4, "text-anchor": "end" },
        value ? format(value) : "0",
      ),
    ]);
    const ages = [
      svg("text", { x: left, y: HEIGHT - 4 }, ago(this.#span())),
      svg("text", { x: right, y: HEIGHT - 4, "text-anchor": "end" }, ago(0)),
    ];
    const lines = this.#lines.map(({ style, values }) => {
      let [path, dots] = ["", ""];
      values.forEach((value, at) => {
        if (!Number.isFinite(value)) return;
        const place = `${this.#x(this.#times[at]).toFixed(1)} ${y(value).toFixed(1)}`;
        path += `${path && (isSparse || Number.isFinite(values[at - 1])) ? "L" : "M"}${place}`;
        const isAlone = ![values[at - 1], values[at + 1]].some(Number.isFinite);
        if (isSparse || isAlone || this.#times[at] === this.#picked) dots += `M${place}h0`;
      });
      const paths = [
        svg("path", { class: "line", d: path }),
        svg("path", { class: "dots", d: dots }),
      ];
      return svg("g", { class: `series-${style}` }, paths);
    });
    const middle = { x: (left + right) / 2, y: y(top * 0.75) + 4, "text-anchor": "middle" };
    const nothing = known.length === 0 && svg("text", middle, "Nothing yet");

    const x = this.#x(this.#picked);
    const isPicked = this.#times.includes(this.#picked);
    const cursor =
      isPicked && svg("line", { class: "cursor", x1: x, x2: x, y1: y(top), y2: bottom });
    const size = { viewBox: `0 0 ${width} ${HEIGHT}`, height: HEIGHT, "aria-hidden": "true" };
    this.#plot.replaceChildren(svg("svg", size, grid, ages, cursor, lines, nothing));
    this.#readout.hidden = !isPicked;
    if (isPicked) this.#showReadout(x > width / 2);
  }

  /** @param {boolean} isOnLeft */
  #showReadout(isOnLeft) {
    const rows = this.#valuesAt(this.#picked).map(({ name, style, text }) => {
      return html("p", {}, swatch(style), html("span", {}, name), html("strong", {}, text));
    });
    this.#readout.classList.toggle("on-left", isOnLeft);
    this.#readout.replaceChildren(html("p", {}, ago(this.#age(this.#picked))), ...rows);
  }
}

/** @param {number} style A line's, which is a pattern of dashes as well as a colour. */
export function swatch(style) {
  const attributes = {
    class: `swatch series-${style}`,
    viewBox: "0 0 24 8",
    "aria-hidden": "true",
  };
  return svg("svg", attributes, svg("path", { class: "line", d: "M1 4H23" }));
}

/** @param {number} seconds */
function ago(seconds) {
  const whole = Math.round(seconds);
  if (whole === 0) return "now";
  return whole % 60 === 0 ? `${whole / 60} min ago` : `${whole} s ago`;
}

/** @param {number} value To a round number whose half is round too. */
function roundUp(value, isBinary = false) {
  if (isBinary) return 2 ** Math.ceil(Math.log2(value));
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
