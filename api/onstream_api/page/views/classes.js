// Classes: how each one is doing, and renaming, merging and retiring them.

import { pinWarning, report as reportAction, send } from "../shared/actions.js";
import { get } from "../shared/api.js";
import { chooseClassifier } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { byName, counted, formatCount, interval, percent, quoted } from "../shared/format.js";
import { checkedLabel, labelForm, matching } from "../shared/labels.js";
import { ask, confirmed, toast } from "../shared/notices.js";
import { address, button, card, link, measure, name, note } from "../shared/parts.js";
import { poll, status } from "../shared/polling.js";

const PAGE_SIZE = 100;
const MAX_LISTED = 8;
const ORDERS = {
  Name: (a, b) => byName(a.name, b.name),
  Learned: (a, b) => a.samples_seen - b.samples_seen,
  Recall: (a, b) => (a.recall?.value ?? 2) - (b.recall?.value ?? 2),
};

const samplesLink = (label) => link("samples", { label }, name(label));

export function classes(_, signal) {
  let [rows, merged, report, order, direction] = [[], [], null, "Name", 1];
  const limits = { Classes: PAGE_SIZE }; // how many lines each list shows, by its title
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search the classes", oninput: show });
  const [table, advice] = [html("div", { class: "stack" }), html("div", { class: "stack" })];

  async function correct(route, body) {
    toast.say("Working…");
    const sent = await send([body], (action) => action.write("POST", `classes/${route}`, body, { wait: true }));
    reportAction(toast, sent, { onundo: refresh });
    refresh();
  }

  const merge = (label, into) => correct("merge", { label, into });

  async function retire(label) {
    const consequence = `New models stop giving this answer. Its samples stay under Samples, Retired. This can be undone. ${pinWarning()}`;
    if (await confirmed(`Retire ${quoted(label)}?`, consequence, "Retire")) await correct("retire", { label });
  }

  async function change(label) {
    async function moveTo(typed) {
      const into = await checkedLabel(typed, { besides: label });
      if (into && into !== label) await merge(label, into);
    }
    const work = await ask(`Change ${quoted(label)}`, (answer) => {
      const { form, input, submit } = labelForm("A new name, or a class", "Rename", (typed) => answer(() => moveTo(typed)));
      form.oninput = () => render(submit, rows.some((one) => one.name === input.value.trim()) ? "Merge" : "Rename");
      return [
        note("A new name renames it, and another class's name merges it into that class. Both can be undone."),
        form,
        button("Retire this class…", () => answer(() => retire(label))),
      ];
    });
    await work?.();
  }

  const action = (text, description, work) => button(text, () => toast.attempt(work), { "aria-label": description });

  function moreButton(title, shown) {
    function showMore() {
      limits[title] = shown + PAGE_SIZE;
      show();
    }
    return button("Show more", showMore);
  }

  function heading(title) {
    function sort() {
      [order, direction] = [title, title === order ? -direction : 1];
      show();
    }
    const sorted = title === order && (direction > 0 ? "ascending" : "descending");
    return html("th", { scope: "col", "aria-sort": sorted }, button(title, sort));
  }

  const row = ({ name: label, samples_seen, recall, needsPhotos }) =>
    html(
      "tr",
      { "data-key": label },
      html("th", { scope: "row" }, samplesLink(label), " ", needsPhotos && html("a", { class: "tag unsure", href: address("teach", { label }) }, "needs photos")),
      html("td", {}, formatCount(samples_seen)),
      html("td", {}, measure(percent(recall?.value), recall?.value), recall && note(`${interval(recall)}, n=${formatCount(recall.count)}`)),
      html("td", {}, action("Change…", `Change ${label}`, () => change(label))),
    );

  /** A card of findings, or nothing if there are none. `describe` gives a line's content. */
  function findings(title, entries, describe) {
    const most = limits[title] ?? MAX_LISTED;
    const lines = entries.slice(0, most).map((entry) => html("li", { "data-key": JSON.stringify(entry) }, describe(entry)));
    const rest = entries.length > most && moreButton(title, most);
    return entries.length && html("section", { "data-key": title }, html("h2", {}, title), html("ul", {}, lines), rest);
  }

  function show() {
    const [matches, known] = [matching(search.value.trim()), new Set(rows.map((one) => one.name))];
    const found = rows.filter((one) => matches(one.name)).sort((a, b) => direction * ORDERS[order](a, b));
    const head = html("thead", {}, html("tr", {}, Object.keys(ORDERS).map(heading), html("td")));
    const limit = limits.Classes;
    render(
      table,
      note(rows.length ? `${formatCount(found.length)} of ${counted(rows.length, "class", "classes")}` : ["There are no classes yet. ", link("teach", {}, "Teach some photos.")]),
      found.length && html("table", {}, head, html("tbody", {}, found.slice(0, limit).map(row))),
      found.length > limit && moreButton("Classes", limit),
    );

    // The report is about the model in service, which may have classes that have since been changed.
    const isWanted = (...names) => names.every((one) => known.has(one)) && names.some(matches);
    const { typos = [], confused = [], needs_photos = [] } = report ?? {};
    const line = (...children) => html("span", {}, children);
    render(
      advice,
      findings("Likely typos", typos.filter((typo) => isWanted(typo.name, typo.like)), ({ name: label, like }) => [
        line(samplesLink(label), " looks like ", samplesLink(like)),
        action("Merge", `Merge ${label} into ${like}`, () => merge(label, like)),
      ]),
      findings("Most confused", confused.filter((pair) => isWanted(pair.label, pair.answer)), ({ label, answer, count }) => [
        line(samplesLink(label), " taken for ", samplesLink(answer)),
        line(`${formatCount(count)}×`),
      ]),
      findings("Need photos", needs_photos.filter((label) => isWanted(label)), (label) => [
        line(samplesLink(label)),
        html("a", { href: address("teach", { label }), "aria-label": `Teach ${label}` }, "Teach"),
      ]),
      findings("Renamed and merged", merged.filter(({ label, into }) => [label, into].some(matches)).reverse(), ({ label, into }) => [
        line(name(label), " is now ", samplesLink(into)),
        action("Undo", `Undo the merge of ${label}`, () => correct("unmerge", { label })),
      ]),
    );
  }

  const refresh = poll(signal, 2000, async () => {
    const isNew = status.model_version != null && status.model_version !== report?.model_version;
    let learned;
    [learned, merged, report] = await Promise.all([get("classes"), get("classes/merged"), isNew ? get("report") : report]);
    const recalls = new Map(report?.classes.map((one) => [one.name, one.recall]));
    const needy = new Set(report?.needs_photos);
    rows = learned.map((one) => ({ ...one, recall: recalls.get(one.name), needsPhotos: needy.has(one.name) }));
    show();
  });

  const another = html("p", { class: "row note" }, "Another question needs classes of its own.", button("Classifiers…", () => toast.attempt(chooseClassifier)));
  const inspect = note("If one class is the good parts, ", link("defects", {}, "find defects that were never taught"), ".");
  return [card("Classes", search, table, inspect, another), advice];
}
