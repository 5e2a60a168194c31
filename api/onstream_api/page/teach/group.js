// The photos of one label, on the Teach view.

import { html, render } from "../shared/dom.js";
import { counted, formatCount } from "../shared/format.js";
import { labelField } from "../shared/labels.js";
import { button, card, name, note } from "../shared/parts.js";
import { picture } from "../shared/pictures.js";

const PREVIEWS = 6;
const OUTCOMES = {
  learned: "learned",
  held_out: "held out to test the model",
  repeated: "already taught",
  corrected: "relabelled",
  queued: "waiting for the learner",
  lost: "not yet confirmed",
  review: "sent to Review",
  undone: "undone",
  changed: "changed since",
  partly: "undone elsewhere or changed since",
  failed: "not taught",
};

/** Counts the photos' outcomes, as in "3 learned, 1 not taught". */
export function summary(photos) {
  const counts = Object.groupBy(photos, (photo) => photo.outcome);
  const parts = Object.entries(OUTCOMES).map(([outcome, text]) => counts[outcome] && `${formatCount(counts[outcome].length)} ${text}`);
  return parts.filter(Boolean).join(", ");
}

/** `oninsist` gets the photos that should take this label, although they were taught otherwise. */
export class Group {
  photos = [];
  title = html("h2");
  counts = html("span");
  previews = html("div", { class: "previews" });
  remedy = html("div", { class: "row", hidden: true });
  problems = html("ul", { class: "outcomes" });
  results = html("ul", { class: "outcomes" });
  details = html("details", { hidden: true }, html("summary", {}, "Each photo"), this.results);

  constructor(label, { onleave, oninsist, onchange }) {
    const { input, node } = labelField("Their label", { value: label });
    Object.assign(this, { input, oninsist, onchange });
    this.field = html("div", { class: "row" }, node, button("Leave out", () => onleave(this)));
    this.node = card(null, this.title, this.field, this.previews, note(this.counts), this.remedy, this.problems, this.details);
  }

  get waiting() {
    return this.photos.filter((photo) => !photo.outcome);
  }

  add(photo) {
    if (this.photos.length < PREVIEWS) this.previews.append(picture(photo.file, photo.file.name, { loading: "lazy" }));
    this.photos.push({ ...photo, group: this });
  }

  /** Fixes the label, which is null for photos that go to Review. */
  begin(label) {
    [this.label, this.input.value, this.field.hidden] = [label, label ?? "", true];
  }

  record(photo, outcome, text) {
    const hasFailed = outcome === "failed";
    const insist = hasFailed && photo.conflict && button("Use this label", () => this.oninsist([photo]));
    photo.outcome = outcome;
    photo.line?.remove();
    photo.line = html("li", {}, name(photo.file.name), html("span", { class: hasFailed ? "bad" : "note" }, text), insist);
    (hasFailed ? this.problems : this.results).append(photo.line);
    this.details.hidden = !this.results.children.length;
    this.onchange();
  }

  show() {
    const outcomes = summary(this.photos);
    const contested = this.photos.filter(({ outcome, conflict }) => outcome === "failed" && conflict);
    render(this.title, name(this.input.value.trim() || "No label"));
    render(this.counts, counted(this.photos.length, "photo"), outcomes && `: ${outcomes}`);
    render(this.remedy, button(`Use this label for all ${formatCount(contested.length)}`, () => this.oninsist(contested), { class: "primary" }));
    this.remedy.hidden = contested.length < 2;
  }
}
