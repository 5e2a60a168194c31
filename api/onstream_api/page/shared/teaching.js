// Teaches one photo, as part of an action.

import { call, path } from "./api.js";

export const teach = (action, image, label, split = null) => action.write("POST", "learn", image, { label, split, wait: true });

const idOf = ({ location }) => decodeURIComponent(location.replace("samples/", ""));

/** The cause of a 409. The sample's id and the fix after the colon are for programs: the page has a button. */
export const conflictInWords = (error) => `${error.message.replace(`'${idOf(error)}'`, "This photo").replace(/: [^:]*$/, "")}.`;

/** Teaches an image in spite of a 409: its sample has another label, or has been removed. */
export async function overrule(action, conflict, image, label, split = null) {
  const sample = path("samples", idOf(conflict));
  try {
    return await action.write("PUT", sample, { label }, { wait: true });
  } catch (error) {
    if (error.status !== 404) throw error;
  }
  // The server ignores a removed id until it is told to forget the removal.
  await call("DELETE", sample, { undo: true, wait: true }).catch((error) => error.status === 404 || Promise.reject(error));
  return teach(action, image, label, split);
}
