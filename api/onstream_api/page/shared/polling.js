// Keeps the page current.

import { ApiError } from "./api.js";
import { byId, render } from "./dom.js";

/** The latest reply of /status. The header keeps it current, and no view opens before the first. */
export const status = {};

const problems = new Map(); // by the work that met each

function setProblem(work, message) {
  if (message) problems.set(work, message);
  else problems.delete(work);
  render(byId("problem"), [...new Set(problems.values())].join(" "));
}

/**
 * Runs `work` now, and again after each pause until `signal` aborts. An error shows until a run succeeds.
 * Returns a function that cuts the pause short. Runs never overlap, so their replies come in order.
 */
export function poll(signal, pause, work) {
  let [wake, isDue] = [() => {}, false];
  async function run() {
    while (!signal.aborted) {
      isDue = false;
      try {
        if (!document.hidden) await work();
        setProblem(work, null);
      } catch (error) {
        if (!(error instanceof ApiError)) reportError(error);
        // The header has its own words for a server that is away, and for a missing token.
        setProblem(work, !signal.aborted && ![0, 401].includes(error.status) && error.message);
      }
      if (!isDue) await new Promise((resume) => setTimeout((wake = resume), pause));
    }
  }
  signal.addEventListener("abort", () => setProblem(work, null));
  queueMicrotask(run); // The view that calls this is not on the page yet.
  return () => {
    isDue = true;
    wake();
  };
}

/**
 * Runs `work` now, whenever the library has changed, and again for as long as it returns true or fails.
 * Returns a function that runs it at once.
 */
export function watchLibrary(signal, work) {
  let [version, isDue] = [null, true];
  const wake = poll(signal, 1000, async () => {
    if (!isDue && version === status.library_version) return;
    [version, isDue] = [status.library_version, false];
    let isUnfinished = true;
    try {
      isUnfinished = await work();
    } finally {
      isDue ||= isUnfinished;
    }
  });
  return () => {
    isDue = true;
    wake();
  };
}
