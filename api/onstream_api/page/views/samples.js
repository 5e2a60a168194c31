// Samples: the library as a grid, in which many samples are relabelled or removed at once.

import { sampleGrid } from "../samples/grid.js";
import { report, send } from "../shared/actions.js";
import { get, inTurns, path } from "../shared/api.js";
import { inspecting } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { counted, formatCount, moment, quoted } from "../shared/format.js";
import { HeatMap, mapOf } from "../shared/heat.js";
import { checkedLabel, labelForm } from "../shared/labels.js";
import { ask, confirmed, toast } from "../shared/notices.js";
import { address, button, card, link, name, note } from "../shared/parts.js";
import { picture } from "../shared/pictures.js";
import { status, watchLibrary } from "../shared/polling.js";

const PAGE_SIZE = 60;
const LARGEST_PAGE = 500;
const LISTS = {
  all: ["Newest", "There are no samples here."],
  suspect: ["Suspect", "No label here looks wrong."],
  retired: ["Retired", "There are no samples of a retired class here."],
};
const inTurn = inTurns(); // A correction waits for the one before it, which may be about the same samples.

/** A labelled defect has its map from the start. */
function mapped(file, { id, label }) {
  const frame = html("div", { class: "mapped" });
  const heat = new HeatMap(frame);
  heat.reset(picture(file, "The sample's image"));
  if (status.model_version != null) heat.show(![null, label].includes(inspecting.normal), () => mapOf(id));
  return [frame, heat.controls];
}

async function showDetails({ id }) {
  const [sample, file] = await Promise.all([get(path("samples", id)), get(path("images", id)).catch(() => null)]);
  const content = () => [
    file && mapped(file, sample),
    note(`Taught on ${moment(sample.time)}, with the id `, name(id)),
    sample.past_labels.map(({ label, until }) => note(`It was ${quoted(label)} until ${moment(until)}`)),
  ];
  await ask(sample.label, content, "Close");
}

function filters(list, label) {
  const params = (show, label) => ({ ...(show !== "all" && { show }), ...(label && { label }) });
  const tabs = Object.entries(LISTS).map(([show, [title]]) =>
    html("a", { href: address("samples", params(show, label)), "aria-current": show === list && "true" }, title),
  );
  const go = (typed) => (location.hash = address("samples", params(list, typed)));
  const { form } = labelForm("Only this class", "Show", go, { submitsOnPick: true });
  return html(
    "div",
    { class: "row" },
    html("nav", { class: "tabs", "aria-label": "Lists of samples" }, tabs),
    form,
    label && html("p", {}, html("strong", {}, name(label)), " ", link("samples", params(list, null), "Show all classes")),
  );
}

export function samples(params, signal) {
  const [list, label] = [Object.hasOwn(LISTS, params.get("show")) ? params.get("show") : "all", params.get("label")];
  const selection = new Map(); // by id; it may hold samples that are not on show
  const grid = sampleGrid(selection, { onselect: showActions, onzoom: (sample) => toast.attempt(() => showDetails(sample)) });
  const [actions, end] = [html("div", { id: "actions", class: "row", hidden: true }), html("div")];
  let [shown, wanted, hasNew, mayMove, listing] = [[], PAGE_SIZE, false, true, null];

  const pageAfter = (after, count) =>
    get("samples", { label, after, limit: Math.min(count, LARGEST_PAGE), [list]: list === "all" ? null : true });

  /** The list's first `count` samples, a page at a time. */
  async function* pages(count) {
    if (list === "suspect" && status.model_version == null) return;
    for (let after = null; count > 0; count -= LARGEST_PAGE) {
      const page = await pageAfter(after, count);
      yield page;
      if (page.length < LARGEST_PAGE) return;
      after = page.at(-1).id;
    }
  }

  /** Selects the whole list, and not only the tiles on show. */
  async function selectAll() {
    const mine = (listing = {});
    showActions();
    try {
      for await (const page of pages(Infinity)) {
        if (listing !== mine || signal.aborted) return;
        for (const { id, suggested } of page) selection.set(id, { id, suggested });
        grid.showState();
        showActions();
      }
    } finally {
      if (listing === mine) listing = null;
      showActions();
    }
  }

  function selectNone() {
    listing = null;
    selection.clear();
    grid.showState();
    showActions();
  }

  function reload() {
    mayMove = true;
    refresh();
  }

  /** Makes one action of a `write` for each sample. Those that it does not reach stay selected. */
  function correct(some, write) {
    let reached = 0;
    async function writeOne(action, sample) {
      const reply = write(action, sample);
      await reply.catch((error) => error.isRefusal || Promise.reject(error));
      selection.delete(sample.id);
      toast.say(`Working: ${formatCount(++reached)} of ${formatCount(some.length)}…`);
      return reply;
    }
    toast.say("Working…");
    return inTurn(async () => {
      report(toast, await send(some, writeOne), { onundo: reload });
      grid.showState();
      showActions();
      reload();
    });
  }

  const relabel = (some, labelOf) =>
    correct(some, (action, sample) => action.write("PUT", path("samples", sample.id), { label: labelOf(sample) }));

  async function askAndRelabel(some) {
    const title = `Relabel ${counted(some.length, "sample")}`;
    const typed = await ask(title, (answer) => labelForm("A known or new label", "Relabel", answer).form);
    const chosen = typed && (await checkedLabel(typed));
    if (chosen) await relabel(some, () => chosen);
  }

  async function askAndRemove(some) {
    const consequence = "The model forgets them, and their images are erased. This cannot be undone.";
    if (await confirmed(`Remove ${counted(some.length, "sample")}?`, consequence, "Remove")) {
      await correct(some, (action, { id }) => action.write("DELETE", path("samples", id)));
    }
  }

  function showActions() {
    const isReady = selection.size > 0 && !listing;
    const control = (text, work) =>
      button(text, () => isReady && toast.attempt(() => work([...selection.values()])), { "aria-disabled": `${!isReady}` });
    actions.hidden = !shown.length;
    render(
      actions,
      selection.size || listing ? button("Select none", selectNone) : button("Select all", () => toast.attempt(selectAll)),
      html("span", { class: "note", role: "status" }, `${formatCount(selection.size)} selected${listing ? "…" : ""}`),
      hasNew && button("Show new samples", reload, { id: "new-samples", class: "primary", "data-key": "new" }),
      html(
        "div",
        { class: "row", "data-key": "corrections" },
        list === "suspect" && [
          control("Use suggestion", (some) => relabel(some, ({ suggested }) => suggested)),
          control("Keep label", (some) => correct(some, (action, { id }) => action.write("POST", path("samples", id, "/confirm")))),
        ],
        control("Relabel…", askAndRelabel),
        control("Remove…", askAndRemove),
      ),
    );
  }

  function showMore() {
    wanted += PAGE_SIZE;
    refresh();
  }

  const isInUse = () =>
    selection.size > 0 || scrollY > 0 || grid.node.matches(":focus-within") || (matchMedia("(hover)").matches && grid.node.matches(":hover"));

  const refresh = watchLibrary(signal, async () => {
    const [count, wasAsked] = [wanted, mayMove];
    const listed = (await Array.fromAsync(pages(count + 1))).flat();
    const [byId, isWhole] = [new Map(listed.map((sample) => [sample.id, sample])), listed.length <= count];
    // A sample that newer ones have pushed out of the reply is not gone.
    const isGone = ({ id, time }) => !byId.has(id) && (isWhole || list === "suspect" || time > listed.at(-1).time);
    for (const { id } of shown.filter(isGone)) selection.delete(id);
    const kept = shown.filter((sample) => !isGone(sample)).map((sample) => byId.get(sample.id) ?? sample);
    if (wasAsked || !kept.length || !isInUse()) {
      [shown, hasNew, mayMove] = [listed.slice(0, count), false, mayMove && !wasAsked];
    } else {
      // Tiles do not make way for new ones under someone who is choosing among them.
      const ids = new Set(kept.map(({ id }) => id));
      const rest = kept.length < count ? await pageAfter(kept.at(-1).id, count - kept.length) : [];
      shown = [...kept, ...rest.filter(({ id }) => !ids.has(id))];
      for (const { id } of rest) ids.add(id);
      hasNew = listed.slice(0, count).some(({ id }) => !ids.has(id));
    }
    grid.show(shown);
    const nothing = card(null, note(LISTS[list][1], " ", list === "all" && link("teach", label ? { label } : {}, "Teach some photos.")));
    render(end, shown.length ? !isWhole && button("Show more", showMore) : nothing);
    showActions();
    return list === "suspect"; // Each new model has its own suspects.
  });

  return [filters(list, label), actions, grid.node, end];
}
