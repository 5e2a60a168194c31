// Draws the missed defects and the false alarms for each limit on misses. Each limit is a radio button.

import { html, svg } from "../shared/dom.js";
import { exactPercent, percent } from "../shared/format.js";
import { note } from "../shared/parts.js";

export const SERIES = [
  { key: "missed", title: "Defects missed", colour: "var(--loss)", shift: -0.12 },
  { key: "false_alarms", title: "False alarms", colour: "var(--accent)", shift: 0.12 },
];

function plot(points) {
  const top = Math.ceil(5 * Math.max(0.01, ...points.flatMap((point) => SERIES.map(({ key }) => point[key].high)))) / 5;
  const y = (share) => percent(1 - share / top, 2);
  const level = (share) => [
    svg("line", { class: "grid", x1: 0, x2: "100%", y1: y(share), y2: y(share) }),
    svg("text", { x: -5, y: y(share), dy: 4, "text-anchor": "end" }, percent(share)),
  ];
  function marks({ key, colour, shift }) {
    const x = (n) => percent((n + 0.5 + shift) / points.length, 2);
    return points.map(({ [key]: { value, low, high } }, n) => [
      svg("line", { class: "interval", colour, x1: x(n), x2: x(n), y1: y(low), y2: y(high) }),
      // The first point has no limit, and so no place on the curve.
      n > 1 && svg("line", { class: `curve ${key}`, colour, x1: x(n - 1), x2: x(n), y1: y(points[n - 1][key].value), y2: y(value) }),
      svg("circle", { colour, cx: x(n), cy: y(value), r: 3.5 }),
    ]);
  }
  return svg("svg", { "aria-hidden": "true" }, [0, top / 2, top].map(level), SERIES.map(marks));
}

export function curve(points, onpick) {
  const column = ({ max_miss, defects_needed }) =>
    html(
      "label",
      { "data-key": `${max_miss}`, class: defects_needed > 0 && "unpromised" },
      html("input", { type: "radio", name: "max_miss", value: `${max_miss}`, onclick: () => onpick(max_miss) }),
      html("span", {}, max_miss == null ? "None" : exactPercent(max_miss)),
    );
  const about = "Limit on missed defects";
  return [
    html("ul", { class: "row note" }, SERIES.map(({ title, colour }) => html("li", { class: "keyed", colour }, title))),
    html("div", { id: "curve", role: "radiogroup", "aria-label": about }, points.map(column), plot(points)),
    note(`${about}.`, points.some(({ defects_needed }) => defects_needed) && " Too few defects are labelled to promise the hatched ones."),
  ];
}
