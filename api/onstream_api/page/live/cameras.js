// Each camera's newest frame, with its answer.

import { get } from "../shared/api.js";
import { inspecting } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { percent, sentence } from "../shared/format.js";
import { HeatMap, mapOf } from "../shared/heat.js";
import { abnormalTag, cameraTag, link, name, note, tag, verdictTag } from "../shared/parts.js";
import { thumbnail } from "../shared/pictures.js";
import { poll, status } from "../shared/polling.js";

function answerOf({ label, confidence, verdict, abnormal }) {
  if (label == null) return "No model yet";
  const guess = [verdictTag(verdict), " ", name(label), ` ${percent(confidence)}`];
  if (abnormal) return [abnormalTag(), label !== inspecting.normal && [" ", guess]];
  return [guess, abnormal == null && inspecting.normal != null && [" ", tag("not checked for defects", "unsure")]];
}

function cameraTile(its) {
  const [frame, text] = [html("div", { class: "mapped", hidden: true }), html("div")];
  const heat = new HeatMap(frame, "Show where", { "aria-label": `Show where, for ${its}` });
  const photo = html("img", { alt: `The newest frame of ${its}` });
  const node = html("li", {}, frame, text, heat.controls);
  let [shown, isBusy] = [null, false];
  heat.reset(photo);

  /** A frame waits for its map, so that no map lies on another frame. */
  async function showFrame({ id, image, label, abnormal }) {
    const hasMap = image && label != null;
    let early = hasMap && heat.isWanted(Boolean(abnormal)) && mapOf(id);
    if (early) await early.catch(() => (early = null));
    if (image) photo.src = image;
    frame.hidden = !image;
    if (!early) heat.clear();
    if (hasMap) heat.show(abnormal, () => early || mapOf(id));
  }

  async function show(camera) {
    if (isBusy) return;
    const { id, image, time, online, error, abnormal } = camera;
    const next = JSON.stringify([id, time, abnormal, status.model_version]);
    isBusy = true;
    if (next !== shown) await showFrame(camera);
    [shown, isBusy, node.className] = [next, false, error ? "stale" : ""];
    render(
      text,
      id && !image && thumbnail(null),
      html("p", {}, error ? [cameraTag(camera), " ", sentence(error)] : id ? answerOf(camera) : cameraTag(camera)),
      note(name(its), time && `, ${new Date(1000 * time).toLocaleTimeString()}`, online != null && [" · ", link("sensors", {}, "Its sensors")]),
    );
  }

  return { node, show };
}

export function cameraPanel(signal) {
  const list = html("ul");
  const node = html("section", { id: "cameras", hidden: true }, html("h2", {}, "Cameras"), list);
  let tiles = new Map(); // by name

  poll(signal, 1000, async () => {
    const cameras = await get("cameras");
    tiles = new Map(cameras.map((one) => [one.name, tiles.get(one.name) ?? cameraTile(one.name)]));
    const nodes = [...tiles.values()].map((tile) => tile.node);
    if (nodes.length !== list.children.length || nodes.some((one) => !one.isConnected)) list.replaceChildren(...nodes);
    node.hidden = !cameras.length;
    for (const camera of cameras) tiles.get(camera.name).show(camera);
  });
  return node;
}
