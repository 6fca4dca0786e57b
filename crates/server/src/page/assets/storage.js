// What the page keeps in the browser. Each entry is `{"version": 1, "value": ...}`; one that is
// damaged, of another version or of another shape counts as absent.

const VERSION = 1;

/** @template T */
export class Stored {
  /**
   * @param {"localStorage" | "sessionStorage"} area Named, since even reading these can throw.
   * @param {string} name
   * @param {T} shape An example value, in which each list has one item.
   */
  constructor(area, name, shape) {
    this.area = area;
    // Behind a proxy, several servers can share an origin.
    this.key = `tokenmill:${location.pathname}:${name}`;
    this.shape = shape;
  }

  /** @returns {T | undefined} */
  read() {
    try {
      const { version, value } = JSON.parse(window[this.area].getItem(this.key) ?? "");
      return version === VERSION && fits(value, this.shape) ? value : undefined;
    } catch {
      return undefined;
    }
  }

  /**
   * False if storage is full or forbidden. No older value is left behind then.
   * @param {T | undefined} value
   */
  write(value) {
    try {
      const area = window[this.area];
      area.removeItem(this.key);
      if (value !== undefined) area.setItem(this.key, JSON.stringify({ version: VERSION, value }));
      return true;
    } catch {
      return false;
    }
  }
}

/**
 * @param {any} value
 * @param {any} shape
 * @returns {boolean}
 */
function fits(value, shape) {
  if (Array.isArray(shape)) return Array.isArray(value) && value.every((it) => fits(it, shape[0]));
  if (typeof value !== typeof shape || value === null) return false;
  return typeof shape !== "object" || Object.keys(shape).every((it) => fits(value[it], shape[it]));
}
