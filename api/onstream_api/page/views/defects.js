// Defects: the choice of the normal class, and of the balance between missed defects and false alarms.

import { curve, SERIES } from "../defects/curve.js";
import { get } from "../shared/api.js";
import { inspecting, listClassifiers, writeChoices } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { counted, exactPercent, formatCount, interval, percent, quoted } from "../shared/format.js";
import { checkedLabel, labelForm } from "../shared/labels.js";
import { toast } from "../shared/notices.js";
import { button, card, link, name, note, tag } from "../shared/parts.js";
import { poll, status } from "../shared/polling.js";

/** How far the model in service is from what was chosen. */
function progress(normal, inspection) {
  const teach = (text) => [tag("needs photos", "unsure"), " ", link("teach", { label: normal }, text), ", of different parts. Until then, no photo is checked for defects."];
  if (normal == null && !inspection) return [tag("off"), " There is no normal class."];
  if (status.can_find_unknown === false) return [tag("not in use", "unknown"), " This kind of model cannot find defects. Start onstream once with --relearn --preset pretrained."];
  if (status.model_version == null && !status.samples) return teach("Teach about 20 good photos");
  if (normal !== (inspection?.normal ?? null)) {
    if (status.pinned != null) return [tag("not in use", "unknown"), ` Model ${formatCount(status.pinned)} is pinned, and was made without this choice. `, link("models", {}, "See Models")];
    if (!status.learner_alive && !status.learner_starting) return [tag("waiting for the learner", "unsure"), " The choice takes effect once it is running."];
    if (status.model_version == null) return [tag("learning", "unsure"), " The first model is on its way."];
    return [tag("relearning", "unsure"), " The library is being learned again. Until that is done, answers stay as they were."];
  }
  if (inspection.photos_needed) return teach(`Teach at least ${counted(inspection.photos_needed, "more good photo")}`);
  return [tag("on", "sure"), " Each answer says whether its photo is abnormal, and those come first in ", link("review", {}, "Review"), "."];
}

const withInterval = (share) => `${percent(share.value, 1)} (${interval(share)})`;

function promise({ max_miss, defects_needed }) {
  if (max_miss == null) return "With no limit, the threshold allows about 5% false alarms.";
  const limit = `at most ${exactPercent(max_miss)} of defects`;
  if (!defects_needed) return `The threshold lets ${limit} pass as normal, if they are like the labelled ones.`;
  return `Too few defects are labelled to promise that ${limit} pass as normal. Label ${formatCount(defects_needed)} more, of different parts.`;
}

function figures(inspection) {
  const figure = ({ key, title }, share = inspection[key]) =>
    html(
      "div",
      {},
      html("dt", {}, title),
      html("dd", { id: key }, percent(share?.value, 1)),
      html("dd", {}, share ? `${interval(share)}, on ${counted(share.count, key === "missed" ? "defect" : "good photo")}` : "Not known until defects are labelled"),
    );
  return [
    html("dl", {}, SERIES.map((one) => figure(one))),
    html("p", { id: "promise", class: inspection.defects_needed > 0 && "bad" }, promise(inspection)),
    note("By cross-validation on the taught photos, with 95% intervals. Every class but the normal one counts as a defect."),
  ];
}

export function defects(_, signal) {
  const [chosen, state] = [html("div", { class: "row" }), html("p", { id: "inspection", role: "status" })];
  const [inUse, chart, offer] = [html("div", { class: "stack" }), html("div", { class: "stack" }), html("div", { class: "row" })];
  const outlook = html("p", { id: "outlook", role: "status" });
  const balance = Object.assign(card("Missed defects and false alarms", inUse, chart, outlook, offer), { id: "balance", hidden: true });
  const { form, input } = labelForm("The class of good parts", "Choose", (typed) => toast.attempt(() => chooseNormal(typed)));
  let [inspection, picked] = [null, undefined]; // A limit is `picked` on the curve before it is put to use.

  async function choose(choices) {
    await writeChoices(choices);
    toast.say();
    refresh();
  }

  async function chooseNormal(typed) {
    const normal = await checkedLabel(typed);
    if (!normal) return;
    await choose({ normal });
    input.value = "";
  }

  function pick(limit) {
    picked = limit;
    showCurve();
  }

  function showCurve() {
    const byLimit = new Map([...inspection.curve, inspection].map((point) => [point.max_miss, point]));
    const points = [...byLimit.values()].sort((a, b) => a.max_miss - b.max_miss);
    const point = byLimit.get(picked) ?? inspection;
    const use = (text, max_miss) => button(text, () => toast.attempt(() => choose({ max_miss })), { class: "primary" });
    if (point === inspection) picked = undefined;
    if (!inspection.curve.length) {
      render(chart, note("Once you have labelled some defects, you can choose how many may pass."));
      render(outlook);
      return render(offer, inspection.max_miss != null && use("Use no limit", null));
    }
    render(chart, curve(points, pick));
    chart.querySelector(`[value="${point.max_miss}"]`).checked = true;
    const effect = `This would miss ${withInterval(point.missed)} of defects, with ${withInterval(point.false_alarms)} false alarms. ${promise(point)}`;
    render(outlook, point === inspection ? "The marked choice is in use. Pick another to see what it would give." : effect);
    render(offer, point !== inspection && use(point.max_miss == null ? "Use no limit" : `Use a limit of ${exactPercent(point.max_miss)}`, point.max_miss));
  }

  const refresh = poll(signal, 1000, async () => {
    const [, report] = await Promise.all([listClassifiers(), status.model_version == null ? null : get("report")]);
    const { normal } = inspecting;
    inspection = report?.inspection;
    const clear = button("Clear", () => toast.attempt(() => choose({ normal: null })), { "aria-label": "Clear the normal class" });
    render(chosen, normal != null && [html("strong", { id: "normal" }, name(quoted(normal))), clear]);
    render(state, progress(normal, inspection));
    balance.hidden = !inspection?.false_alarms || inspection.normal !== normal;
    if (balance.hidden) return;
    render(inUse, figures(inspection));
    showCurve();
  });

  const about = note("Name the class of good parts, and photos that are unlike them are called abnormal. No defect has to be taught. After a change, the library is relearned.");
  return [card("Normal class", about, chosen, state, form), balance];
}
