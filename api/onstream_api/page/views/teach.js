// Teach: many photos or class folders at once. The work goes on while another view is open.

import { pinWarning, undoInWords } from "../shared/actions.js";
import { inParallel } from "../shared/api.js";
import { html, render } from "../shared/dom.js";
import { chosen } from "../shared/files.js";
import { byName, counted, formatCount } from "../shared/format.js";
import { checkedLabel } from "../shared/labels.js";
import { Notice } from "../shared/notices.js";
import { address, button, card, fileButton, name, note } from "../shared/parts.js";
import { status, watchLibrary } from "../shared/polling.js";
import { Batch } from "../teach/batch.js";
import { Group, summary } from "../teach/group.js";

const [list, controls, notice] = [html("div", { id: "groups" }), html("div", { class: "row" }), new Notice()];
const progress = html("progress", { hidden: true, "aria-label": "Photos sent" });
const form = html("form", { class: "stack", onsubmit, onkeydown }, controls, progress, notice.node, list);
let [groups, batch, wantedLabel, isRunning, isStopping, redraw] = [[], null, "", false, false, null];

const allPhotos = () => groups.flatMap((group) => group.photos);
const unsentGroups = () => groups.filter(({ label }) => label === undefined);

function removeGroups(some) {
  for (const group of some) group.node.remove();
  groups = groups.filter((group) => !some.includes(group));
  if (unsentGroups().length === groups.length) batch = null; // The next photos are another action.
  notice.say();
  show();
}

/** Puts photos on the list, by their folders, and opens this view. */
export function addPhotos(photos) {
  if (!isRunning) removeGroups(groups.filter((group) => !group.waiting.length));
  const byLabel = new Map(unsentGroups().map((group) => [group.input.value, group]));
  const events = { onleave: (group) => removeGroups([group]), oninsist: (some) => isRunning || run(some), onchange: showSoon };
  for (const photo of photos.toSorted((a, b) => byName(a.label, b.label) || byName(a.file.name, b.file.name))) {
    const label = photo.label || wantedLabel;
    if (!byLabel.has(label)) {
      byLabel.set(label, new Group(label, events));
      groups.push(byLabel.get(label));
      list.append(groups.at(-1).node);
    }
    byLabel.get(label).add(photo);
  }
  if (!form.isConnected) location.hash = address("teach");
  show();
}

function showCounts(remark = "", { bad = false } = {}) {
  const left = allPhotos().filter((photo) => !photo.outcome).length;
  const parts = [summary(allPhotos()), left && `${formatCount(left)} still to send`].filter(Boolean);
  notice.say([`${parts.join(", ")}. `, remark], batch?.canBeUndone ? { Undo: undo } : {}, { bad });
  show();
}

async function undo() {
  try {
    showCounts(await undoInWords(await batch.undo()));
  } catch (error) {
    showCounts(error.message, { bad: true });
  }
}

/** Sends the photos, with progress, until they end, the user stops it or the server fails. */
async function run(photos) {
  if (!batch || batch.isUndone) batch = new Batch();
  const sending = batch;
  [isRunning, isStopping] = [true, false];
  Object.assign(progress, { max: photos.length, value: 0 });
  notice.say();
  show();
  const failure = await inParallel(photos, async (photo) => isStopping || sending.send(photo).then(() => progress.value++)).catch((error) => error);
  isRunning = false;
  showCounts(failure?.message ?? pinWarning(), { bad: Boolean(failure) });
  update();
}

/** Takes the classes in turn, since a network that meets them one after another forgets the first. */
function interleaved(some) {
  const placed = some.flatMap(({ waiting }) => waiting.map((photo, n) => ({ photo, place: n / waiting.length })));
  return placed.sort((a, b) => a.place - b.place).map(({ photo }) => photo);
}

async function start({ toReview }) {
  const labels = new Map();
  for (const group of unsentGroups()) {
    const typed = group.input.value.trim();
    if (!typed && !toReview) {
      group.input.focus();
      return notice.say("Give these photos a label first.", {}, { bad: true });
    }
    const coming = [...labels.values(), ...groups.map(({ label }) => label)].filter(Boolean);
    labels.set(group, typed ? await checkedLabel(typed, { coming }) : null);
    if (typed && !labels.get(group)) return;
  }
  if (isRunning) return;
  for (const [group, label] of labels) group.begin(label);
  const photos = interleaved(groups.filter(({ label }) => label !== undefined));
  if (photos.length) await run(photos);
}

function onsubmit(event) {
  event.preventDefault();
  if (!isRunning) notice.attempt(() => start({ toReview: event.submitter?.name === "review" }));
}

/** Among several labels, Enter goes on to the next, so that none is sent unchecked. */
function onkeydown(event) {
  const fields = unsentGroups().map(({ input }) => input);
  if (event.key !== "Enter" || event.defaultPrevented || event.isComposing || fields.length < 2 || !fields.includes(event.target)) return;
  event.preventDefault();
  (fields[fields.indexOf(event.target) + 1] ?? controls.firstChild).focus();
}

function show() {
  const waiting = groups.flatMap((group) => group.waiting).length;
  const canReview = status.model_version != null && unsentGroups().some((group) => !group.input.value.trim());
  for (const group of groups) group.show();
  progress.hidden = !isRunning;
  // Each button keeps its own place, so a second Enter or click cannot land on another.
  const teachButton = html("button", { class: "primary", "data-key": "teach", "aria-disabled": `${isRunning}` }, isRunning ? "Teaching…" : `Teach ${counted(waiting, "photo")}`);
  render(
    controls,
    (isRunning || waiting) && teachButton,
    isRunning
      ? [button("Stop", () => (isStopping = true), { "data-key": "stop" }), note(summary(allPhotos()))]
      : [
          canReview && html("button", { name: "review", "data-key": "review" }, "Send the unlabelled ones to Review"),
          groups.length && button("Clear the list", () => removeGroups(groups), { "data-key": "clear" }),
        ],
  );
}

function showSoon() {
  redraw ??= setTimeout(() => {
    redraw = null;
    show();
  }, 200);
}

const update = watchLibrary(new AbortController().signal, async () => {
  const updated = batch;
  if (!updated || isRunning || !(form.isConnected || updated.hasOpenPhotos)) return false;
  if ((await updated.update()) && updated === batch && !isRunning) showCounts();
  return updated.hasOpenPhotos;
});

form.addEventListener("input", showSoon);
addEventListener("beforeunload", (event) => isRunning && event.preventDefault());

export function teach(params, signal) {
  wantedLabel = params.get("label") ?? "";
  signal.addEventListener("abort", () => (wantedLabel = ""));
  const add = (files) => addPhotos(chosen(files));
  const zone = card(
    wantedLabel ? ["Drop photos of ", name(wantedLabel), " here"] : "Drop photos or folders here",
    note("A folder's name is the label of its photos. You can change each label before anything is taught."),
    html(
      "div",
      { class: "row" },
      fileButton("Choose photos", add, { multiple: true }),
      fileButton("Choose a folder", add, { webkitdirectory: true }),
    ),
  );
  show();
  update();
  return [Object.assign(zone, { id: "zone" }), form];
}
