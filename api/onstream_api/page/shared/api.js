// Calls the API.

import { byId } from "./dom.js";

const READ_TIMEOUT = 15_000; // milliseconds
const PARALLEL = 4; // A browser opens six connections to a server, and the page must go on polling.

/** Takes the token out of a link that the server printed, so that the address can be shown or shared. */
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (/^[!-~]+$/.test(token)) sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname + location.search);
  byId("unlock").hidden = true;
}
takeToken();
addEventListener("hashchange", takeToken);

/** `status` is 0 if no reply came. `location` is the sample that a 409 is about. */
export class ApiError extends Error {
  constructor(message, reply) {
    super(message);
    this.status = reply?.status ?? 0;
    this.location = reply?.headers.get("Location");
  }

  /** Whether the fault is in the request itself, so that other requests may still succeed. */
  get isRefusal() {
    return [400, 404, 409, 413, 422].includes(this.status);
  }
}

export const path = (folder, id, rest = "") => `${folder}/${encodeURIComponent(id)}${rest}`;

export const newId = () => [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16).padStart(8, "0")).join("");

function noReply() {
  throw new ApiError("No reply came from the server, so this may not have been done.");
}

/**
 * Returns the reply's JSON, or its image. `body` is an image, or an object to send as JSON.
 * A write has no timeout: a slow server still carries it out, and only its reply says how it went.
 */
export async function call(method, route, query = {}, body = undefined, options = {}) {
  const token = sessionStorage.getItem("token");
  const params = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const reply = await fetch(`${route}?${params}`, {
    method,
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: { "Content-Type": "application/octet-stream", ...(token && { Authorization: `Bearer ${token}` }) },
    signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT) : null,
    ...options,
  }).catch(noReply);
  if (reply.ok) {
    return (reply.headers.get("Content-Type") === "application/json" ? reply.json() : reply.blob()).catch(noReply);
  }
  if (reply.status === 401) {
    byId("unlock").hidden = false;
    throw new ApiError("That needed the token, and was not done.", reply);
  }
  if ([502, 504].includes(reply.status)) noReply(); // A proxy has given up on the server.
  const unexplained = reply.status === 413 ? "the photo is too large for a proxy before the server: in nginx, raise client_max_body_size" : `the server answered ${reply.status}`;
  const { detail = unexplained } = await reply.json().catch(() => ({}));
  throw new ApiError(`${detail[0].toUpperCase()}${detail.slice(1)}`, reply);
}

export const get = (route, query) => call("GET", route, query);

/** Returns a function that runs each piece of work once those before it have ended. */
export function inTurns() {
  let last = Promise.resolve();
  return (work) => (last = last.then(work, work));
}

/** Works on a few items at a time. After an error it starts no more, and throws it when the rest have ended. */
export async function inParallel(items, work) {
  const [queue, errors] = [[...items].reverse(), []];
  async function worker() {
    while (queue.length && !errors.length) await work(queue.pop()).catch((error) => errors.push(error));
  }
  await Promise.all(Array.from({ length: PARALLEL }, worker));
  if (errors.length) throw errors[0];
}
