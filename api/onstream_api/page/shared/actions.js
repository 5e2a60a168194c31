// An action is what a person did once. The server keeps it, says what became of it, and undoes it.

import { call, get, inParallel, newId, path } from "./api.js";
import { html } from "./dom.js";
import { counted, formatCount, quoted, sentence } from "./format.js";
import { name } from "./parts.js";
import { picture } from "./pictures.js";
import { status } from "./polling.js";

const MAX_NAMED = 6; // of the changes that an undo left alone
export const QUEUED = "Saved. The learner has not reached it yet.";

export const isQueued = ({ outcome }) => outcome === "queued";

/** The server's record of an action, or null while it has none. Without a library it is undefined. */
export async function findAction(id, base = "") {
  if (status.samples === null) return undefined;
  return get(path(`${base}actions`, id)).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
}

/** The page makes up the id, so it can ask about a write whose reply never came. */
export class Action {
  id = newId();

  /** `base` is the address of its classifier, if that may not be the page's own. */
  constructor(base = "") {
    this.base = base;
  }

  write(method, route, body, query = {}) {
    return call(method, route, { ...query, action: this.id }, body);
  }
}

/** The server's record as a sentence, without its full stop. */
export function inWords({ kind, photos: count, label, into }) {
  const [photos, samples] = [counted(count, "photo"), counted(count, "sample")];
  const as = label == null ? "" : ` as ${quoted(label)}`;
  return {
    teach: `Taught ${photos}${as}`,
    label: `Labelled ${photos}${as}`,
    relabel: `Relabelled ${samples}${as}`,
    confirm: `Confirmed ${samples}${as}`,
    skip: `Skipped ${photos}`,
    remove: `Removed ${samples}`,
    rename: `Renamed ${quoted(label)} to ${quoted(into)}`,
    merge: `Merged ${quoted(label)} into ${quoted(into)}`,
    unmerge: `Made ${quoted(label)} a class again`,
    retire: `Retired ${quoted(label)}`,
    undo: "Undid an earlier action",
  }[kind];
}

/** A sample's outcome, from a write's reply. */
export function outcomeInWords({ outcome, label, detail }) {
  if (outcome === "queued") return QUEUED;
  if (outcome === "repeated") return "Already taught, so nothing changed.";
  const start = { learned: "Learned as", held_out: "Held out to test the model, as", corrected: "Relabelled as" };
  return `${start[outcome]} ${quoted(label)}${detail ? `: ${detail}` : ""}.`;
}

/** The outcome of a sample that an action made. */
export const outcomeOf = ({ label, split }) => ({ label, outcome: ["test", "val"].includes(split) ? "held_out" : "learned" });

export const pinWarning = () =>
  status.pinned == null ? "" : `Model ${formatCount(status.pinned)} is pinned, so answers stay as they were until you unpin it.`;

/** Calls `write` for each item, as one action. A refusal stops only its own item, and a `failure` stops the rest. */
export async function send(items, write, action = new Action()) {
  const sent = { action, count: items.length, replies: [], refusals: [], failure: null };
  async function sendOne(item) {
    try {
      sent.replies.push(await write(action, item));
    } catch (error) {
      if (!error.isRefusal) throw error;
      sent.refusals.push(error);
    }
  }
  await inParallel(items, sendOne).catch((error) => (sent.failure = error));
  return sent;
}

/** Says why some of an action's writes took no effect. `found` is undefined while the server cannot be asked. */
function shortfall({ count, refusals, failure }, found) {
  const missing = count > 1 ? refusals.filter((error) => error.status === 404).length : 0;
  const reasons = [
    ...refusals.filter((error) => !missing || error.status !== 404).map((error) => error.message),
    ...(found?.refused ?? []).map(({ detail }) => detail),
  ];
  const isCutShort = failure?.status === 0 && found !== undefined;
  const wasDone = found && (count === 1 || found.photos + refusals.length >= count);
  return [
    missing && `${formatCount(missing)} had been removed.`,
    reasons.length && `${count > 1 ? `${formatCount(reasons.length)} refused: ` : ""}${sentence(reasons[0])}`,
    isCutShort ? !wasDone && `The connection was lost, and ${found ? "the rest" : "this"} was not done.` : failure?.message,
  ].filter(Boolean);
}

/** Shows what became of what was `sent`, and asks the server again for as long as that may change. */
export function report(notice, sent, { start = "", words = (found) => `${inWords(found)}.`, onundo } = {}) {
  const { action, replies, failure } = sent;
  const [wasQueued, wasCut] = [replies.some(isQueued), failure?.status === 0];

  /** For an action that changed nothing, or of which there is no record. */
  function fromReplies(found) {
    if (!replies.length || found?.state === "refused") return "";
    if (wasQueued) return QUEUED;
    if (replies.every(({ outcome }) => outcome === "repeated")) return sentence(replies[0].detail ?? "nothing had to change");
    return ["learned", "held_out"].includes(replies[0].outcome) ? outcomeInWords(replies[0]) : "Saved.";
  }

  notice.follow(async () => {
    const found = await findAction(action.id, action.base).catch(() => undefined);
    const hasEffect = found && found.state !== "refused";
    const isWaiting = hasEffect && found.state === "queued" && (wasQueued || !status.learner_alive);
    const problems = shortfall(sent, found);
    const kept = hasEffect && found.kind === "remove" && replies.find(({ detail }) => detail)?.detail;
    const text = [start, hasEffect ? words(found) : fromReplies(found), kept && sentence(kept), isWaiting && "The learner has not reached it yet.", ...problems, hasEffect && !action.base && pinWarning()];
    return {
      text: text.filter(Boolean).join(" "),
      actions: found?.undoable ? { Undo: () => undoAndReport(notice, action.id, action.base).then(onundo) } : {},
      bad: problems.length > 0,
      isFinal: !wasCut && found !== undefined && (found ? found.state !== "queued" : !wasQueued),
    };
  });
}

export const undo = (id, base = "") => call("POST", path(`${base}actions`, id, "/undo"));

async function changedSince({ id, label, detail }, base) {
  const file = id && label != null && (await get(path(`${base}images`, id)).catch(() => null));
  const text = label == null ? `a photo (${detail})` : [id ? "now " : "the class ", name(quoted(label))];
  return html("span", { class: "changed", "data-key": newId() }, file && picture(file, "A photo"), html("span", {}, text));
}

/** The content of a notice about an undo's reply. */
export async function undoInWords(reply, base = "") {
  const { restored, changed, detail } = reply;
  if (isQueued(reply)) return QUEUED;
  if (!changed.length) return !restored && detail ? sentence(detail) : "Undone.";
  return [
    restored ? "Undone, except for what was changed again since: " : "Not undone, because this was changed again since: ",
    await Promise.all(changed.slice(0, MAX_NAMED).map((one) => changedSince(one, base))),
    changed.length > MAX_NAMED && `and ${formatCount(changed.length - MAX_NAMED)} more`,
  ];
}

/** An undo that fails keeps its button. */
export async function undoAndReport(notice, id, base = "") {
  try {
    notice.say(await undoInWords(await undo(id, base), base));
  } catch (error) {
    notice.fail(error, error.isRefusal ? {} : { Undo: () => undoAndReport(notice, id, base) });
  }
}
