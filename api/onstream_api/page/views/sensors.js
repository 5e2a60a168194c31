// Sensors: each one's state, with a button for the right label, and the cameras that they are drawn on.

import { drawing } from "../sensors/drawing.js";
import { cameraRoute, choices, frameRoute, outline, Pictures, stateOf } from "../sensors/parts.js";
import { timeline } from "../sensors/timeline.js";
import { call, get, path } from "../shared/api.js";
import { baseOf, listClassifiers, ROOT } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { counted, moment, sentence } from "../shared/format.js";
import { toast } from "../shared/notices.js";
import { address, button, cameraTag, name, note, verdictTag } from "../shared/parts.js";
import { poll } from "../shared/polling.js";

const action = (text, params, description) => html("a", { href: address("sensors", params), "aria-label": description }, text);

const forget = (camera) => toast.attempt(() => call("DELETE", path(`${ROOT}cameras`, camera.name)));

function overview(signal) {
  const [pictures, tiles, cameras] = [new Pictures(signal), html("ul", { id: "tiles" }), html("ul", { id: "scenes" })];

  function tile(sensor, { classes = [], review_waiting } = {}) {
    const { name: its, state, since, verdict, error, frame, classifier } = sensor;
    const hint = state === "unknown" && (classes.length ? "Unlike anything that it was taught." : "Tell it what it shows now.");
    return html(
      "li",
      { "data-key": its },
      html("h2", {}, name(its)),
      html("div", { class: "frame" }, pictures.show(frameRoute(its, frame), `What ${its} shows`)),
      html("div", {}, stateOf(state), " ", ["sure", "unsure"].includes(verdict) && verdictTag(verdict), note(error ? sentence(error) : hint || `Since ${moment(since)}`)),
      frame ? choices(sensor, classes, [frame]) : html("div"),
      html(
        "p",
        { class: "row note" },
        action("History", { history: its }, `History of ${its}`),
        action("Edit", { edit: its }, `Edit ${its}`),
        review_waiting && html("a", { href: baseOf(classifier) + address("review") }, `Review ${counted(review_waiting, "photo")}`),
      ),
    );
  }

  const scene = (camera, sensors) =>
    html(
      "li",
      { "data-key": camera.name },
      html("div", { class: "row" }, html("h2", {}, name(camera.name)), cameraTag(camera), action("Add a sensor", { camera: camera.name }, `Add a sensor to ${camera.name}`)),
      camera.error && html("div", { class: "row" }, note(sentence(camera.error)), camera.error.startsWith("its reader") && button("Forget it", () => forget(camera))),
      html("div", { class: camera.online ? "canvas" : "canvas stale", "data-key": "picture" }, pictures.show(cameraRoute(camera.name), `The picture of ${camera.name}`), sensors.map(outline)),
    );

  poll(signal, 1000, async () => {
    const [sensors, all, classifiers] = await Promise.all([get(`${ROOT}sensors`), get(`${ROOT}cameras`), listClassifiers()]);
    const configured = all.filter(({ online }) => online !== null);
    const frames = sensors.filter(({ frame }) => frame).map((one) => frameRoute(one.name, one.frame));
    await pictures.load(frames, { changing: configured.map((one) => cameraRoute(one.name)) });
    render(tiles, sensors.map((one) => tile(one, classifiers.find((each) => each.name === one.classifier))));
    const none = html("li", {}, html("h2", {}, "There is no camera"), note("Start onstream with --camera and its address."));
    render(cameras, configured.length ? configured.map((one) => scene(one, sensors.filter(({ camera }) => camera === one.name))) : none);
  });
  return [tiles, cameras];
}

export function sensors(params, signal) {
  if (params.has("history")) return timeline(params.get("history"), signal);
  if (params.has("edit") || params.has("camera")) return drawing({ camera: params.get("camera"), edited: params.get("edit") }, signal);
  return overview(signal);
}
