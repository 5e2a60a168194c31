// Review: labels the queue's photos, one key each. The page never waits for the server between two.

import { findAction, inWords, isQueued, QUEUED, send, undo, undoInWords } from "../shared/actions.js";
import { call, get, inTurns, newId, path } from "../shared/api.js";
import { inspecting } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { counted, formatCount, percent, sentence } from "../shared/format.js";
import { HeatMap, mapOf } from "../shared/heat.js";
import { checkedLabel, labelForm } from "../shared/labels.js";
import { Notice } from "../shared/notices.js";
import { abnormalTag, button, card, link, name, note, tag } from "../shared/parts.js";
import { picture, thumbnail } from "../shared/pictures.js";
import { poll, status } from "../shared/polling.js";

const LOADED = 8; // photos
const CHOICES = 6;
const SHOWN_COPIES = 6;
const REASONS = {
  new: ["New", "The model has seen nothing like this."],
  doubt: ["Doubt", "Its label should help most with the waiting photos."],
  audit: ["Audit", "Drawn at random, to measure the accuracy."],
};

const key = (text) => html("kbd", { "aria-hidden": "true" }, text);

const isFalseAlarm = ({ abnormal }, label) => Boolean(abnormal) && label === inspecting.normal;

/** A few of a photo's near-copies, from the nearest to the farthest. */
function copiesOf({ similar }) {
  const count = Math.min(similar.length, SHOWN_COPIES);
  return Array.from({ length: count }, (_, n) => {
    const place = html("span");
    const id = similar[Math.ceil(((n + 1) * similar.length) / count) - 1];
    get(path("review", id)).then((file) => place.append(picture(file, "A near-copy")), () => {});
    return place;
  });
}

export function review(_, signal) {
  let [items, shown, choices] = [null, null, []]; // The first of `items` is the one on show.
  // Each decision has an `item`, the `ids` that it covers, a `label` unless it is a skip, its `action`, and
  // the number of `photos` that the server has confirmed. It `isOpen` while that number may still grow.
  let decisions = [];
  const decided = new Set(); // ids, which the server may list until the decision reaches it
  const inTurn = inTurns(); // An undo never overtakes its label.
  const reviewer = `page-${newId()}`; // It is not stored, or a duplicated tab would get the same photos.

  const [photo, copies, about] = [html("div", { id: "photo", class: "mapped" }), html("div", { id: "copies" }), html("div")];
  const heat = new HeatMap(photo, [key("W"), "Show where"], { "aria-keyshortcuts": "W" });
  const withCopies = html("input", { type: "checkbox", checked: true });
  const copyCount = html("span");
  const group = html("div", { class: "stack" }, html("label", {}, withCopies, copyCount), copies);
  const [buttons, tally, empty] = [html("div", { id: "choices", class: "stack" }), note(), html("section")];
  const [notice, warning] = [new Notice(), new Notice({ closable: true })];
  const { form, input } = labelForm("Another label", "Label", (typed) => notice.attempt(() => labelAs(typed)), {
    submitsOnPick: true,
  });
  const skipButton = button([key("S"), "Skip"], () => decide(null), { "aria-keyshortcuts": "S" });
  const undoButton = button([key("U"), "Undo"], undoLast, { "aria-keyshortcuts": "U" });
  const desk = card(
    null,
    html("div", { id: "photos" }, photo, heat.controls, group),
    html("div", { class: "stack" }, about, buttons, form),
  );
  Object.assign(desk, { id: "desk", hidden: true, tabIndex: -1 });

  /** The model's guesses, and then the labels that were given last, which it may not know yet. */
  function choicesFor(item) {
    const guesses = item.top.filter(({ label }) => status.classes.includes(label)).slice(0, CHOICES - 1);
    const recent = new Set(decisions.map(({ label }) => label).reverse());
    const others = [...recent].filter((label) => label && !guesses.some((guess) => guess.label === label));
    return [...guesses, ...others.map((label) => ({ label }))].slice(0, CHOICES).sort((a, b) => isFalseAlarm(item, a.label) - isFalseAlarm(item, b.label));
  }

  function showAnswer(item) {
    const hint = (label, probability) => (isFalseAlarm(item, label) ? "false alarm" : probability == null ? "recent" : percent(probability));
    const choice = ({ label, probability }, n) =>
      button(
        [key(`${n + 1}`), name(label), html("span", {}, hint(label, probability))],
        () => decide(label),
        { "aria-keyshortcuts": n + 1, class: !n && !isFalseAlarm(item, label) && "likeliest" },
      );
    render(buttons, choices.map(choice));
    const [reason, why] = REASONS[item.reason];
    render(about, note(item.abnormal ? [abnormalTag(), " Name the defect, if it is one."] : [tag(reason), " ", why]));
    if (item.image && item.top.length) heat.show(item.abnormal, () => mapOf(item.id));
  }

  /** A photo's choices stay as they are while it is on show, so that a key never changes its meaning. */
  function showPhoto(item) {
    choices = choicesFor(item);
    heat.reset(thumbnail(item.image, "The photo to label"));
    showAnswer(item);
    photo.dataset.id = item.id;
    copies.replaceChildren(...copiesOf(item));
    render(copyCount, `And its ${counted(item.similar.length, "near-copy", "near-copies")}`);
    [group.hidden, withCopies.checked] = [!item.similar.length, true];
    if (!choices.length && matchMedia("(hover)").matches) queueMicrotask(() => input.focus());
  }

  function show() {
    const [item] = items;
    [desk.hidden, skipButton.hidden, empty.hidden] = [!item, !item, Boolean(item)];
    if (item && item !== shown) showPhoto(item);
    if (!item) heat.clear();
    shown = item;
    undoButton.ariaDisabled = `${!decisions.length}`;
    const labelled = decisions.reduce((count, { label, photos }) => count + (label ? photos : 0), 0);
    render(tally, `${formatCount(labelled)} labelled, ${formatCount(status.review_waiting)} waiting`);
  }

  /** `reserved` photos are waiting, but other reviewers have them. */
  function showEmpty(reserved) {
    const more = ["Photos come here when a camera or a program asks about them. You can also ", link("teach", {}, "add unlabelled photos"), "."];
    render(
      empty,
      html("h2", {}, reserved ? `Others are reviewing the ${counted(reserved, "waiting photo")}` : "Nothing is waiting"),
      note(reserved ? "Their photos come here when they leave Review, or after five minutes away." : more),
    );
  }

  /** Frees this tab's photos for other reviewers. The request outlives the tab. */
  const release = () => call("DELETE", path("reviewers", reviewer), {}, undefined, { keepalive: true }).catch(() => {});

  const refill = poll(signal, 2000, async () => {
    for (const decision of decisions.filter(({ isOpen }) => isOpen)) await learnOutcome(decision);
    const unconfirmed = new Set(decisions.filter(({ isSent, isOpen, wasQueued }) => !isSent || (isOpen && wasQueued)).flatMap(({ ids }) => ids));
    for (const id of decided) if (!unconfirmed.has(id)) decided.delete(id);
    const fresh = await get("review", { reviewer, limit: LOADED });
    if (signal.aborted) return release();
    showEmpty(fresh.length || decided.size ? 0 : (await get("status")).review_waiting);
    const kept = items?.filter((item, n) => !n || item.hasReturned) ?? [];
    const held = new Set(kept.flatMap(({ id, similar }) => [id, ...similar]));
    const isFree = (id) => !held.has(id) && !decided.has(id);
    const next = fresh.filter(({ id }) => isFree(id)).map((item) => ({ ...item, similar: item.similar.filter(isFree) }));
    items = [...kept, ...next];
    const again = fresh.find(({ id }) => id === shown?.id); // A newer model may think otherwise of the photo on show.
    if (again && again.abnormal !== shown.abnormal) showAnswer(Object.assign(shown, { abnormal: again.abnormal, top: again.top }));
    show();
  });

  const forget = (decision) => (decisions = decisions.filter((other) => other !== decision));

  function showAgain({ item, ids }) {
    for (const id of ids) decided.delete(id);
    items = [{ ...item, hasReturned: true }, ...items.filter(({ id }) => id !== item.id && !item.similar.includes(id))];
  }

  /** For a decision that was queued, or whose reply never came. */
  async function learnOutcome(decision) {
    const found = await findAction(decision.action);
    const isUndecided = found ? found.state === "queued" && !found.photos : decision.wasQueued;
    if (found === undefined || isUndecided) return;
    Object.assign(decision, { isOpen: false, photos: found?.photos ?? 0 });
    const isLast = decision === decisions.at(-1);
    if (!decision.photos) forget(decision);
    if (found?.photos) warning.say();
    if (found?.refused.length) warning.say(sentence(found.refused[0].detail), {}, { bad: true });
    else if (isLast && decision.photos) notice.say(`${inWords(found)}.`);
    if (found?.photos >= decision.ids.length) items = items.filter(({ id }) => id !== decision.item.id);
  }

  async function write(decision) {
    const { ids, label } = decision;
    const writeOne = (action, id) => (label ? action.write("POST", "feedback", { id, label, reviewer }) : action.write("DELETE", path("review", id)));
    const { action, replies, refusals, failure } = await send(ids, writeOne);
    const repeats = replies.filter(({ outcome }) => outcome === "repeated");
    const made = replies.filter((reply) => !isQueued(reply) && !repeats.includes(reply));
    const wasQueued = replies.some(isQueued);
    Object.assign(decision, { action: action.id, photos: made.length, isSent: true, wasQueued, isOpen: wasQueued || failure?.status === 0 });
    if (!made.length && !decision.isOpen) forget(decision);
    if (failure) showAgain(decision);
    const others = [...refusals.map((error) => (error.status === 404 ? "no longer waiting" : error.message)), ...repeats.map(({ detail }) => detail ?? "already done")];
    const text = [
      made.length && `${inWords({ kind: label ? "label" : "skip", photos: made.length, label: made[0].label ?? label })}.`,
      wasQueued && QUEUED,
      others.length && `${ids.length > 1 ? counted(others.length, "photo") : "That photo"} did not change. ${sentence(others[0])}`,
      failure?.message,
    ];
    // The next key replaces the notice within a moment, so what went otherwise than asked goes where it stays.
    notice.say();
    (failure || others.length ? warning : notice).say(text.filter(Boolean).join(" "), {}, { bad: Boolean(failure || refusals.length) });
    show();
    refill();
  }

  function decide(label) {
    if (!items?.length) return;
    const item = items.shift();
    const decision = { item, label, ids: [item.id, ...(withCopies.checked ? item.similar : [])], photos: 0 };
    decisions.push(decision);
    decision.ids.forEach((id) => decided.add(id));
    inTurn(() => write(decision));
    notice.say("Saving…");
    input.value = "";
    if (form.contains(document.activeElement)) desk.focus({ preventScroll: true }); // so that the keys work again
    show();
  }

  /** The decision stays until the server has undone it, so a failed undo can be tried again. */
  function undoLast() {
    const decision = decisions.findLast(({ isUndoing }) => !isUndoing);
    if (!decision) return;
    decision.isUndoing = true;
    notice.say("Undoing…");
    inTurn(async () => {
      try {
        if (!decisions.includes(decision)) return;
        const reply = await undo(decision.action);
        forget(decision);
        if (!reply.changed.some(({ id }) => id === decision.item.id) && (reply.restored || decision.wasTried)) showAgain(decision);
        notice.say(await undoInWords(reply));
      } catch (error) {
        Object.assign(decision, { isUndoing: false, wasTried: true });
        if (error.isRefusal && !decision.isOpen) forget(decision);
        notice.fail(error);
      }
      show();
      refill();
    });
  }

  async function labelAs(typed) {
    const isRecent = decisions.some(({ label }) => label === typed);
    const [item, label] = [shown, isRecent ? typed : await checkedLabel(typed)];
    if (label && item === shown) decide(label);
  }

  function onKey(event) {
    if (event.key === "Escape" && !event.defaultPrevented) return desk.focus({ preventScroll: true });
    const isForOthers = event.ctrlKey || event.metaKey || event.altKey || event.repeat;
    if (isForOthers || event.target.closest("dialog, input:not([type=checkbox])")) return;
    const choice = choices[Number(event.key) - 1];
    const shortcuts = { s: () => decide(null), u: undoLast, w: () => heat.toggle(), "/": () => input.focus() };
    const action = choice ? () => decide(choice.label) : shortcuts[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
  }
  addEventListener("keydown", onKey, { signal });

  input.placeholder = "Type a label";
  input.after(key("/"));
  empty.hidden = true;
  addEventListener("pagehide", release, { signal });
  signal.addEventListener("abort", release);
  return [desk, empty, html("div", { id: "progress", class: "row" }, skipButton, undoButton, tally, notice.node, warning.node)];
}
