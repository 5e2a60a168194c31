// Live: how the learning is going, and a panel to ask and teach from.

import { askPanel } from "../live/ask.js";
import { cameraPanel } from "../live/cameras.js";
import { charts } from "../live/charts.js";
import { memoryTable } from "../live/memory.js";
import { get } from "../shared/api.js";
import { byId, html, render } from "../shared/dom.js";
import { accuracyNeeds, counted, duration, formatCount, ifShare, interval, percent } from "../shared/format.js";
import { link, note } from "../shared/parts.js";
import { poll, status } from "../shared/polling.js";

function scoreCards(latest, feedback) {
  const score = (id, title, value, about) =>
    html("div", {}, html("dt", {}, title), html("dd", { id }, value), html("dd", {}, about));
  const { estimate, held_out } = status;
  const evidence = estimate && `${interval(estimate)} by ${estimate.source}, n=${formatCount(estimate.count)}`;
  const heldOut = (key) => percent(held_out && ifShare(latest?.[key]), 1);
  return [
    score("accuracy", "Accuracy", percent(estimate?.value, 1), evidence ?? accuracyNeeds(status)),
    score("a_auc", "A_AUC", heldOut("a_auc"), "mean held-out accuracy so far"),
    score("klr", "KLR", heldOut("klr"), "knowledge lost"),
    score("kgr", "KGR", heldOut("kgr"), "knowledge gained"),
    score("delay", "Label delay", duration(feedback.median_delay_seconds), "median"),
    score("samples_seen", "Samples", formatCount(status.samples ?? status.samples_seen), `taught${status.lag ? `, ${formatCount(status.lag)} yet to be learned` : ""}`),
    score("model_version", "Model", formatCount(status.model_version), "version being served"),
  ];
}

function firstSteps() {
  const step = (title, ...text) => html("li", {}, html("strong", {}, title), note(text));
  const waiting = status.review_waiting;
  return [
    html("h2", {}, "Nothing has been taught yet"),
    html(
      "ol",
      {},
      !byId("sensors-tab").hidden && step(link("sensors", {}, "Tell a sensor what it sees"), "Draw one on a camera's picture for each question, and name what it shows."),
      waiting
        ? step(link("review", {}, `Label the ${counted(waiting, "waiting photo")}`), "The model learns from the first label on.")
        : step(link("teach", {}, "Teach it some photos"), "Drop a folder for each class. Ten photos of each are a good start."),
      step("Ask it about a new photo", "Each answer says whether the model is sure, unsure, or has seen nothing like it."),
      step("Review what it doubts", "Photos from cameras and programs wait in Review, with the most useful first."),
    ),
    note("With only good parts to show it, you can still ", link("defects", {}, "find defects"), "."),
  ];
}

export function live(_, signal) {
  const [begin, scores] = [html("section", { id: "begin", hidden: true }), html("dl", { id: "scores" })];
  const memory = html("section", { id: "memory" });
  const curves = charts(signal);

  poll(signal, 1000, async () => {
    const [classes, history, feedback] = await Promise.all(["classes", "history", "feedback"].map((route) => get(route)));
    begin.hidden = classes.length > 0;
    scores.hidden = curves.node.hidden = memory.hidden = !begin.hidden;
    render(begin, firstSteps());
    render(scores, scoreCards(history.at(-1), feedback));
    render(memory, memoryTable(classes));
    curves.show(history);
  });
  return [scores, begin, curves.node, html("div", { id: "side" }, cameraPanel(signal), askPanel(signal), memory)];
}
