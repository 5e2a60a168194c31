// Models: how good the model in service is, and the choice of which one to serve.

import { call, get } from "../shared/api.js";
import { html, render } from "../shared/dom.js";
import { accuracyNeeds, counted, exactPercent, formatCount, interval, moment, percent } from "../shared/format.js";
import { toast } from "../shared/notices.js";
import { button, headings, link, name, note, tag } from "../shared/parts.js";
import { poll, status } from "../shared/polling.js";

const FEWEST_SCORED = 10;
const SOURCES = {
  audits: "Photos that Review drew at random from real traffic.",
  "cross-validation": "Taught photos, each judged without itself and its near-copies. New places and cameras may do worse.",
  "held-out": "Taught photos that were kept out of training.",
  "late labels": "Answers that someone chose to label, which may be a biased choice.",
  "similar photos": "The taught photos that are most like the recent ones, each judged without what is as near to it.",
  "test set": "The test split, which is never trained on. Copies of training photos are left out.",
};

function quality({ accuracy, estimates, cameras, progress, can_be_sure, can_find_unknown, target_precision }) {
  const estimate = (one) =>
    html(
      "li",
      { class: one.source === accuracy?.source && "headline" },
      html("strong", {}, percent(one.value, 1)),
      html("span", {}, `${interval(one)} by ${one.source}, on ${counted(one.count, "photo")}`),
      note(SOURCES[one.source]),
    );
  const standing = ({ camera, accuracy: own, shifted }) =>
    html("li", {}, camera ? name(camera) : "With no camera", ": ", own ? `${percent(own.value, 1)} (${interval(own)})` : shifted ? tag("shifted", "unknown") : "not known");
  const promised = exactPercent(target_precision);
  const gain = progress && `${(100 * progress.gain).toFixed(1)} points`;
  return [
    accuracy ? html("ul", { id: "estimates" }, estimates.map(estimate)) : note(`The accuracy is not known. ${accuracyNeeds(status)}.`),
    cameras.length > 1 && html("ul", { id: "by-camera" }, cameras.map(standing)),
    html(
      "p",
      {},
      can_be_sure
        ? `Answers marked “sure” should be right at least ${promised} of the time. `
        : `No answer is “sure” yet, since there is too little evidence of being right ${promised} of the time. `,
      !can_find_unknown && "No answer is “unknown”, and Review is in a random order: both need preset “pretrained”. ",
      progress && `The last doubling of the labels changed the accuracy by ${gain}, so more labels ${progress.more_labels_help ? "still help" : "help little"}.`,
    ),
  ];
}

export function models(_, signal) {
  const [served, kept] = [html("section", { hidden: true }), html("section", { hidden: true })];

  const action = (text, method, route, attributes) =>
    button(text, () => toast.attempt(() => choose(method, route)), attributes);

  async function choose(method, route) {
    const { pinned } = await call(method, `models/${route}`);
    toast.say(pinned == null ? "The newest model is served from now on." : `Model ${formatCount(pinned)} is pinned. Learning goes on.`);
    refresh();
  }

  const row = ({ version, time, samples_seen, accuracy, scored, serving, pinned, withheld }) =>
    html(
      "tr",
      { "data-key": version },
      html("th", { scope: "row" }, formatCount(version), " ", serving && tag("serving", "sure"), withheld && tag("withheld", "unknown"), note(moment(time))),
      html("td", {}, formatCount(samples_seen)),
      html("td", {}, percent(scored >= FEWEST_SCORED ? accuracy : null, 1), accuracy != null && note(`n=${formatCount(scored)}`)),
      html("td", {}, pinned ? action("Unpin", "DELETE", "pin") : action("Pin", "POST", `${version}/pin`, { "aria-label": `Pin model ${version}` })),
    );

  const refresh = poll(signal, 1000, async () => {
    const snapshots = await get("models");
    const [pinned, serving] = ["pinned", "serving"].map((flag) => snapshots.find((one) => one[flag]));
    const canRollBack = snapshots.some((one) => one.version < (pinned ?? serving)?.version && !one.withheld);
    [served.hidden, kept.hidden] = [false, !snapshots.length];
    render(
      kept,
      html("h2", {}, "Snapshots"),
      html("table", {}, headings("Model", "Samples", "Held-out accuracy", "Serve"), html("tbody", {}, snapshots.map(row))),
      note("Only some snapshots are evaluated on held-out photos. Pin one to see its other estimates."),
    );
    if (!serving) {
      return render(served, html("h2", {}, "No model is being served"), !snapshots.length && note(link("teach", {}, "Teach some photos"), " to make the first."));
    }
    render(
      served,
      html("h2", {}, `Serving model ${formatCount(serving.version)} `, pinned && tag("pinned", "unsure")),
      note(pinned ? "Newer models are not served until you unpin it." : "Each new model replaces it."),
      html("div", { class: "stack" }, quality(await get("report"))),
      html(
        "div",
        { class: "row" },
        canRollBack && action("Roll back", "POST", "rollback", { "data-key": "rollback" }),
        pinned && action("Serve the newest", "DELETE", "pin", { class: "primary", "data-key": "unpin" }),
      ),
    );
  });

  return [served, kept];
}
