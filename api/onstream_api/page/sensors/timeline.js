// A sensor's episodes, newest first. One key teaches an episode's frames the right label.

import { get } from "../shared/api.js";
import { listClassifiers } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { duration, moment, quoted } from "../shared/format.js";
import { button, card, link, name, note, tag } from "../shared/parts.js";
import { poll } from "../shared/polling.js";
import { choices, frameRoute, Pictures, sensorRoute, stateOf } from "./parts.js";

const PAGE_SIZE = 20;
const NEIGHBOURS = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" };

function onkeydown(event) {
  const episode = event.target.closest("li");
  if (!episode || event.ctrlKey || event.metaKey || event.altKey) return;
  if (NEIGHBOURS[event.key]) episode[NEIGHBOURS[event.key]]?.focus();
  else if (/^\d$/.test(event.key) && !event.repeat) episode.querySelector(`[data-choice="${event.key}"]`)?.click();
  else return;
  event.preventDefault();
}

export function timeline(wanted, signal) {
  const [pictures, list, more] = [new Pictures(signal), html("ol", { id: "episodes", onkeydown }), html("div")];
  let limit = PAGE_SIZE;

  function showMore() {
    limit += PAGE_SIZE;
    refresh();
  }

  const refresh = poll(signal, 1000, async () => {
    const [sensor, all, classifiers] = await Promise.all([get(sensorRoute(wanted)), get(sensorRoute(wanted, "/episodes")), listClassifiers()]);
    const [episodes, isFirst] = [all.slice(0, limit), !list.children.length];
    const classes = classifiers.find((one) => one.name === sensor.classifier)?.classes ?? [];
    await pictures.load(episodes.flatMap(({ frames }) => frames.map((frame) => frameRoute(wanted, frame))));
    const entry = ({ state, since, until, frames, taught }) =>
      html(
        "li",
        { "data-key": since, tabindex: 0 },
        html("div", {}, stateOf(state), " ", taught != null && tag(["taught as ", name(quoted(taught))], "sure"), note(moment(since), until ? `, for ${duration(until - since)}` : ", until now")),
        html("div", { class: "frames" }, frames.map((frame) => pictures.show(frameRoute(wanted, frame), "A frame of this episode"))),
        frames.length && choices(sensor, classes, frames, { withKeys: true }),
      );
    render(list, episodes.map(entry));
    render(more, all.length > limit && button("Show more", showMore));
    if (isFirst) list.firstChild?.focus({ preventScroll: true });
  });

  const help = note("A label teaches all the pictures of its episode. The arrows choose an episode, and a number gives its label. ", link("sensors", {}, "Back to all sensors"));
  return card(["The history of ", name(wanted)], help, list, more);
}
