// Sends photos as one action, and keeps each photo's outcome true to the server's record of it.

import { Action, findAction, outcomeInWords, outcomeOf, undo } from "../shared/actions.js";
import { call, inParallel, inTurns } from "../shared/api.js";
import { sentence } from "../shared/format.js";
import { status } from "../shared/polling.js";
import { conflictInWords, overrule, teach } from "../shared/teaching.js";

const AFTER_UNDO = {
  undone: "Undone.",
  changed: "Changed again since, so it was left as it is.",
  partly: "Undone elsewhere, unless it had been changed again.",
};

const isMade = ({ outcome }) => ["learned", "held_out", "corrected"].includes(outcome);
const isOpen = ({ outcome }) => ["queued", "lost"].includes(outcome);

/** A photo has a `file`, a `split` and a `group`, which has the label and shows the outcome. */
export class Batch {
  #action = new Action();
  #photos = new Set();
  #inTurn = inTurns(); // An undo must not overtake a photo that is being sent again.
  isUndone = false;

  get hasOpenPhotos() {
    return !this.isUndone && [...this.#photos].some(isOpen);
  }

  get canBeUndone() {
    return status.samples !== null && !this.isUndone && [...this.#photos].some((photo) => isMade(photo) || isOpen(photo));
  }

  /** Throws only if the other photos would fail too. A photo with a `conflict` overrules it. */
  async send(photo) {
    const { file, split, group, conflict } = photo;
    const wasOpen = isOpen(photo);
    this.#photos.add(photo);
    try {
      if (!group.label) {
        await call("POST", "predict", {}, file);
        return group.record(photo, "review", "Sent to Review.");
      }
      const reply = await (conflict ? overrule(this.#action, conflict, file, group.label, split) : teach(this.#action, file, group.label, split));
      // A second try is a repeat if the first one arrived, which the action's record will show.
      Object.assign(photo, { id: reply.id, isRepeat: reply.outcome === "repeated" });
      const shown = wasOpen && photo.isRepeat ? { outcome: "queued" } : reply;
      group.record(photo, shown.outcome, outcomeInWords(shown));
    } catch (error) {
      // A file that the browser can no longer read fails as an unreachable server does.
      if (!(await file.slice(0, 1).arrayBuffer().catch(() => null))) return group.record(photo, "failed", "The file cannot be read.");
      if (error.status === 0 && group.label) group.record(photo, "lost", "No reply came. The page will ask again.");
      if (!error.isRefusal) throw error;
      photo.conflict = error.location ? error : null;
      group.record(photo, "failed", error.location ? conflictInWords(error) : error.message);
    }
  }

  /** Brings the outcomes up to date. Returns whether any changed. */
  update() {
    const outcomes = () => [...this.#photos].map(({ outcome }) => outcome).join();
    return this.#inTurn(async () => {
      const before = outcomes();
      await this.#update();
      return outcomes() !== before;
    });
  }

  /** Returns the server's reply. */
  undo() {
    return this.#inTurn(async () => {
      await this.#update();
      const reply = await undo(this.#action.id);
      const changed = new Set(reply.changed.map(({ id }) => id));
      this.#showUndone(({ id }) => (changed.has(id) ? "changed" : "undone"));
      return reply;
    });
  }

  async #update() {
    if (this.isUndone) return;
    const found = await findAction(this.#action.id);
    if (found?.undone_by) {
      const isWhole = (await findAction(found.undone_by))?.photos === found.photos;
      return this.#showUndone(() => (isWhole ? "undone" : "partly"));
    }
    const [made, refused] = [found?.samples, found?.refused].map((list) => new Map(list?.map((one) => [one.id, one])));
    for (const photo of this.#photos) if (isMade(photo)) made.delete(photo.id); // A file may be in the batch twice.
    const unaccounted = [];
    for (const photo of [...this.#photos].filter(isOpen)) {
      const { id, group } = photo;
      if (refused.has(id)) {
        group.record(photo, "failed", sentence(refused.get(id).detail));
      } else if (id && found?.state === "queued") {
        continue;
      } else if (made.has(id) || photo.isRepeat) {
        const result = !made.has(id) ? { outcome: "repeated" } : photo.conflict ? { ...made.get(id), outcome: "corrected" } : outcomeOf(made.get(id));
        group.record(photo, result.outcome, outcomeInWords(result));
        made.delete(id);
      } else if (!id || (status.learner_alive && !status.lag)) {
        unaccounted.push(photo);
      }
    }
    // Only the server can tell a photo's id, and sending it again teaches nothing twice.
    await inParallel(unaccounted, (photo) => this.send(photo));
  }

  #showUndone(outcomeFor) {
    this.isUndone = true;
    for (const photo of [...this.#photos].filter((one) => isMade(one) || isOpen(one))) {
      if (photo.id) photo.group.record(photo, outcomeFor(photo), AFTER_UNDO[outcomeFor(photo)]);
      else photo.group.record(photo, null, "Still to send.");
    }
  }
}
