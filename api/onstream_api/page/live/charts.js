// The three charts, and the cursor that they share.

import { html, render, svg } from "../shared/dom.js";
import { formatCount, heldOutNeeds, ifShare } from "../shared/format.js";
import { classColour, note } from "../shared/parts.js";
import { status } from "../shared/polling.js";
import { draw } from "./chart.js";

const MAX_CLASS_CURVES = 100;
const SMOOTHED_OVER = 40; // samples, roughly: a share of fewer is too noisy

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Each class's share of the arrivals. The rarest classes share one grey curve. */
function arrivalSeries(history) {
  const sizes = history.map((span, n) =>
    n ? span.samples_seen - history[n - 1].samples_seen : sum(Object.values(span.arrivals)),
  );
  const reach = Math.min(4, Math.ceil(SMOOTHED_OVER / 2 / (sizes[0] ?? 1)));
  const steps = Array.from({ length: 2 * reach + 1 }, (_, n) => n - reach);
  const around = (counts, at) => sum(steps.map((step) => (counts[at + step] ?? 0) * (reach + 1 - Math.abs(step))));
  const series = (name, colour, counts) => ({
    name,
    colour,
    values: counts.map((_, at) => around(counts, at) / around(sizes, at)),
    filled: true,
  });
  const arrivals = history.map((span) => new Map(Object.entries(span.arrivals)));
  const shown = [...new Set(arrivals.flatMap((span) => [...span.keys()]))]
    .map((name) => ({ name, number: status.classes.indexOf(name), counts: arrivals.map((span) => span.get(name) ?? 0) }))
    .sort((a, b) => sum(b.counts) - sum(a.counts) || b.number - a.number)
    .slice(0, MAX_CLASS_CURVES)
    .sort((a, b) => a.number - b.number);
  const others = sizes.map((size, n) => size - sum(shown.map(({ counts }) => counts[n])));
  return [
    ...(sum(others) ? [series("other classes", "var(--quiet)", others)] : []),
    ...shown.map(({ name, number, counts }) => series(name, classColour(number), counts)),
  ];
}

const figure = (id, title) =>
  html("figure", { id }, html("figcaption", {}, html("h2", {}, title), html("ul")), html("div", {}, svg("svg")));

export function charts(signal) {
  const arrivals = figure("arrivals-chart", "What is arriving");
  const accuracy = figure("accuracy-chart", "Held-out accuracy");
  const knowledge = figure("knowledge-chart", "Knowledge");
  const axis = note();
  const about = { id: "charts", tabindex: 0, "aria-label": "Charts. The arrow keys read earlier values." };
  const node = html("section", about, arrivals, accuracy, knowledge, axis);
  let [history, shares, cursor, indexAt] = [[], [], null, () => -1];

  function redraw() {
    const xs = history.map((span) => span.samples_seen);
    cursor = cursor == null || !xs.length ? null : Math.max(0, Math.min(cursor, xs.length - 1));
    const score = (key, name, colour, filled) => ({ name, colour, filled, values: history.map((span) => (status.held_out ? ifShare(span[key]) : null)) });
    const scores = [score("accuracy", "Accuracy", "var(--accent)", true), score("a_auc", "A_AUC", "var(--quiet)")];
    const changes = [score("klr", "KLR", "var(--loss)", true), score("kgr", "KGR", "var(--gain)", true)];
    draw(arrivals, xs, shares, { cursor, blank: "No samples yet" });
    draw(accuracy, xs, scores, { top: 1, cursor, blank: heldOutNeeds(status) });
    indexAt = draw(knowledge, xs, changes, { cursor, blank: status.held_out ? "Needs two evaluations to compare" : heldOutNeeds(status) });
    render(axis, cursor == null ? "Samples learned" : `After ${formatCount(xs[cursor])} samples`);
  }

  function moveCursor(index) {
    if (index === cursor) return;
    cursor = index;
    redraw();
  }

  const resizes = new ResizeObserver(redraw);
  resizes.observe(node);
  signal.addEventListener("abort", () => resizes.disconnect());
  node.onpointerdown = node.onpointermove = (event) => moveCursor(indexAt(event.clientX));
  // A finger leaves as soon as it is lifted, so its value stays until a tap elsewhere.
  node.onpointerleave = ({ pointerType }) => pointerType === "mouse" && moveCursor(null);
  node.onblur = () => moveCursor(null);
  node.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) moveCursor((cursor ?? history.length - 1) + step);
  };

  function show(spans) {
    [history, shares] = [spans, arrivalSeries(spans)];
    redraw();
  }

  return { node, show };
}
