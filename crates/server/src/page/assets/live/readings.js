// Prometheus text, as what each replica holds now and has done since the reading before.

/** @typedef {Record<string, number>} Values By a metric's name, less `tokenmill_replica_`. */
/**
 * @typedef {object} Replica
 * @property {string} model
 * @property {string} number
 * @property {Values} now
 * @property {Values} added With the `seconds` that it covers. Empty if nothing compares.
 */
/** @typedef {{time: number, memory: number, replicas: Map<string, Replica>}} Reading */

const REPLICA_LINE = /^tokenmill_replica_(\w+)\{model_name="(.*)",replica="(\d+)"\} (\S+)$/gm;
const MEMORY_LINE = /^process_resident_memory_bytes (\S+)$/m;
const TOTAL = /_(total|sum|count)$/;
/** After a longer pause, as when the page was hidden, nobody knows when the work was done. */
const MAX_PAUSE_SECONDS = 20;

/**
 * @param {string} text
 * @param {number} time In seconds.
 * @param {Reading | undefined} previous
 * @returns {Reading}
 */
export function parseReading(text, time, previous) {
  /** @type {Map<string, Replica>} */
  const replicas = new Map();
  for (const [, name, model, number, value] of text.matchAll(REPLICA_LINE)) {
    const key = `${number} ${model}`;
    const replica = replicas.get(key) ?? { model, number, now: {}, added: {} };
    replica.now[name] = Number(value);
    replicas.set(key, replica);
  }
  const seconds = time - (previous?.time ?? -Infinity);
  for (const [key, replica] of replicas) {
    const before = previous?.replicas.get(key)?.now;
    if (!before || seconds > MAX_PAUSE_SECONDS) continue;
    const totals = Object.entries(replica.now).filter(([name]) => TOTAL.test(name));
    const added = totals.map(
      ([name, value]) => /** @type {const} */ ([name, value - before[name]]),
    );
    // Totals fall when the model or the server has started again.
    if (added.every(([, value]) => value >= 0)) {
      replica.added = { ...Object.fromEntries(added), seconds };
    }
  }
  return { time, memory: Number(MEMORY_LINE.exec(text)?.[1]), replicas };
}

/**
 * @param {Values[]} all
 * @returns {Values}
 */
export function sum(all) {
  /** @type {Values} */
  const sums = {};
  for (const values of all) {
    for (const [name, value] of Object.entries(values)) sums[name] = (sums[name] ?? 0) + value;
  }
  return sums;
}
