// Figures as people read them. One that is unknown is NaN, and shows as a dash.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @typedef {(value: number) => string} Format */

/** @type {(format: Format) => Format} */
const ifKnown = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const number = ifKnown((value) => (value >= 100 ? whole : brief).format(value));

export const duration = ifKnown((seconds) =>
  seconds < 0.9995 ? `${brief.format(seconds * 1000)} ms` : `${number(seconds)} s`,
);

export const percent = ifKnown((share) => {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${Number((share * 100).toFixed(1))}%`;
});

export const bytes = ifKnown((size) =>
  size < 2 ** 30 ? `${number(size / 2 ** 20)} MiB` : `${number(size / 2 ** 30)} GiB`,
);

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}
