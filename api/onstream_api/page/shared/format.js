// Turns figures and names into text.

export const percent = (share, digits = 0) => (share == null ? "–" : `${(100 * share).toFixed(digits)}%`);

/** For a share that someone has chosen. */
export const exactPercent = (share) => `${+(100 * share).toFixed(1)}%`;

export const formatCount = (count) => count?.toLocaleString("en") ?? "–";

export const counted = (count, one, many = `${one}s`) => `${formatCount(count)} ${count === 1 ? one : many}`;

export const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export const quoted = (name) => `“${name}”`;

/** The server's lines have no capital and no full stop. */
export const sentence = (line) => `${line[0].toUpperCase()}${line.slice(1)}`.replace(/\.?$/, ".");

export const interval = ({ low, high }) => `${percent(low).slice(0, -1)}–${percent(high)}`;

export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function duration(seconds) {
  if (seconds == null) return "–";
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, min: 60 }).find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${(seconds / size).toFixed(1)} ${unit}`;
}

/** Says how to get an accuracy. */
export function accuracyNeeds({ classes, labels_needed, review_waiting }) {
  if (classes.length < 2) return "Needs two classes";
  if (!labels_needed) return "Not known yet";
  return review_waiting ? `Label about ${counted(labels_needed, "photo")} in Review` : `Needs about ${counted(labels_needed, "more photo")}`;
}

/** Says why held-out photos give no score yet. */
export const heldOutNeeds = ({ samples_needed }) =>
  samples_needed ? `Needs about ${counted(samples_needed, "more photo")}` : "Needs more test photos, of two classes";

/** KLR and KGR are shares. One of over 1 comes from a model that knew next to nothing. */
export const ifShare = (ratio) => (ratio > 1 ? null : ratio);
