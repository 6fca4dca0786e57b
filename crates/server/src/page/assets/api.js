// Calls to the server. Paths are relative, so that the page also works under a proxy's prefix.

import { Stored } from "./storage.js";

const GET_TIMEOUT_MS = 15_000;
const keyOfTab = new Stored("sessionStorage", "key", "");
const keyOfDevice = new Stored("localStorage", "key", "");
let key = keyOfTab.read() ?? keyOfDevice.read() ?? "";

/** A refusal, or with the code `unreachable` a connection that failed. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {{status?: number, code?: string, param?: string}} [details]
   */
  constructor(message, { status, code, param } = {}) {
    super(message);
    this.status = status ?? 0;
    this.code = String(code ?? "");
    this.param = String(param ?? "");
  }
}

export function hasKey() {
  return key !== "";
}

/**
 * @param {string} value Empty to forget the key.
 * @param {boolean} outlastsTab
 */
export function setKey(value, outlastsTab) {
  key = value;
  keyOfTab.write(value && !outlastsTab ? value : undefined);
  keyOfDevice.write(value && outlastsTab ? value : undefined);
}

/** @param {string} path */
export async function getText(path) {
  const response = await call(path, { signal: AbortSignal.timeout(GET_TIMEOUT_MS) });
  return response.text().catch(unreachable);
}

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<any>}
 */
export async function post(path, body) {
  const response = await call(path, { method: "POST", body: JSON.stringify(body) });
  return response.json().catch(unreachable);
}

/** Unlike a refusal from any other route, this question leaves no line in the server's log. */
export async function isStarting() {
  const signal = AbortSignal.timeout(GET_TIMEOUT_MS);
  const response = await fetch("health", { cache: "no-store", signal }).catch(unreachable);
  const health = await response.json().catch(() => null);
  return health?.status === "initializing";
}

/**
 * The chunks of a streamed reply. It throws unless the stream ends properly.
 * @param {string} path
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>}
 */
export async function* stream(path, body, signal) {
  const response = await call(path, { method: "POST", body: JSON.stringify(body), signal });
  const reader = (response.body ?? unreachable()).pipeThrough(new TextDecoderStream()).getReader();
  let [rest, isDone] = ["", false];
  for (;;) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return isDone || unreachable();
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter((it) => it.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      isDone ||= data === "[DONE]";
      if (isDone) break;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new ApiError(chunk.error.message, chunk.error);
      yield chunk;
    }
  }
}

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function call(path, request) {
  const headers = new Headers(request.body ? { "content-type": "application/json" } : {});
  // A header holds bytes, and no control characters.
  const bytes = new TextEncoder().encode(key).filter((byte) => byte >= 0x20);
  const credential = Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  if (credential) headers.set("authorization", `Bearer ${credential}`);
  const response = await fetch(path, { ...request, headers, cache: "no-store" }).catch(unreachable);
  if (response.ok) return response;
  const { status, statusText } = response;
  // A proxy's refusal is in a shape of its own.
  const error = (await response.json().catch(() => null))?.error;
  const message = error?.message ?? `The answer was ${`${status} ${statusText}`.trim()}.`;
  throw new ApiError(message, { status, code: error?.code, param: error?.param });
}

/** @returns {never} */
function unreachable() {
  throw new ApiError("The connection to the server failed.", { code: "unreachable" });
}
