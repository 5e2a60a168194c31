// Draws a sensor on its camera's picture, by mouse, touch or keyboard.

import { call, get } from "../shared/api.js";
import { createClassifier, listClassifiers, ROOT } from "../shared/classifiers.js";
import { html, render } from "../shared/dom.js";
import { percent, quoted } from "../shared/format.js";
import { confirmed, Notice } from "../shared/notices.js";
import { address, button, card, link, name, note } from "../shared/parts.js";
import { poll } from "../shared/polling.js";
import { cameraRoute, outline, Pictures, place, sensorRoute } from "./parts.js";

const [STEP, SMALLEST] = [0.01, 0.01]; // shares of the picture
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const NEW = ""; // No classifier has this name.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Returns the element to draw on, with a `region` that can be read and set. */
function canvas(background) {
  let region = [0, 0, 1, 1];
  const box = html("div", { id: "region", class: "region", tabindex: 0, role: "application", "aria-label": "The region", "aria-describedby": "keys" });
  const [area, words] = [html("div", { class: "canvas drawing" }, background, box), html("p", { class: "note", role: "status" })];

  function set([x, y, width, height]) {
    [width, height] = [width, height].map((length) => clamp(length, SMALLEST, 1));
    region = [clamp(x, 0, 1 - width), clamp(y, 0, 1 - height), width, height];
    place(box, region);
    const [left, top, across, down] = region.map((share) => percent(share));
    render(words, `${across} wide and ${down} high, ${left} from the left and ${top} from the top`);
  }

  function pointOf({ clientX, clientY }) {
    const { left, top, width, height } = area.getBoundingClientRect();
    return [clamp((clientX - left) / width, 0, 1), clamp((clientY - top) / height, 0, 1)];
  }

  area.onpointerdown = (start) => {
    const [x, y] = pointOf(start);
    area.setPointerCapture(start.pointerId);
    area.onpointermove = (event) => {
      const [toX, toY] = pointOf(event);
      const size = [Math.abs(toX - x), Math.abs(toY - y)];
      if (Math.min(...size) >= SMALLEST) set([Math.min(x, toX), Math.min(y, toY), ...size]);
    };
  };
  area.onlostpointercapture = () => (area.onpointermove = null);
  box.onkeydown = (event) => {
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const [[x, y, width, height], [dx, dy]] = [region, ARROWS[event.key].map((sign) => sign * STEP)];
    set(event.shiftKey ? [x, y, Math.min(width + dx, 1 - x), Math.min(height + dy, 1 - y)] : [x + dx, y + dy, width, height]);
  };
  set(region);
  return { area, words, set, get: () => region };
}

/** Edits the sensor of the name `edited`, or else adds one to `camera`. */
export function drawing({ camera, edited }, signal) {
  const [pictures, background, notice] = [new Pictures(signal), html("div"), new Notice()];
  const region = canvas(background);
  const title = html("input", { required: true, maxlength: 64, value: edited, readonly: Boolean(edited), autocomplete: "off" });
  const [classifier, hold] = [html("select"), html("input", { type: "number", min: 0, max: 86_400, step: "any", placeholder: "The usual" })];
  const field = (text, input) => html("label", { class: "stack" }, text, input);
  const leave = () => (location.hash = address("sensors"));
  let [sensors, classifiers] = [null, []];

  async function begin(found) {
    const old = found.find((one) => one.name === edited);
    classifiers = (await listClassifiers()).map((one) => one.name);
    classifier.append(new Option("A new one, with this name", NEW), ...classifiers.map((one) => new Option(one, one)));
    if (!old) return;
    [camera, classifier.value, hold.value] = [old.camera, old.classifier, old.hold_seconds];
    region.set(old.region);
  }

  poll(signal, 1000, async () => {
    const found = await get(`${ROOT}sensors`);
    if (!sensors) await begin(found);
    sensors = found;
    await pictures.load([], { changing: camera ? [cameraRoute(camera)] : [] });
    const others = sensors.filter((one) => one.camera === camera && one.name !== edited && one.name !== camera);
    render(background, pictures.show(cameraRoute(camera), "The camera's picture"), others.map(outline));
  });

  async function save() {
    const wanted = title.value.trim().normalize();
    if (!edited && sensors.some((one) => one.name === wanted)) return notice.say(`There is already a sensor ${quoted(wanted)}.`, {}, { bad: true });
    if (classifier.value === NEW) {
      if (classifiers.includes(wanted)) return notice.say(`There is already a classifier ${quoted(wanted)}: choose it, or use another name.`, {}, { bad: true });
      const made = (await createClassifier(wanted)).name;
      classifier.append(new Option(made, made, true, true));
    }
    await call("PUT", sensorRoute(wanted), {}, { camera, classifier: classifier.value, region: region.get(), hold_seconds: hold.value ? Number(hold.value) : null });
    leave();
  }

  async function remove() {
    if (!(await confirmed(`Delete ${quoted(edited)}?`, "Its history goes too. What it has taught its classifier stays.", "Delete"))) return;
    await call("DELETE", sensorRoute(edited));
    leave();
  }

  const submit = html("button", { class: "primary" }, "Save");
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled || !sensors) return;
    submit.ariaDisabled = "true";
    await notice.attempt(save);
    submit.ariaDisabled = null;
  }

  const keys = html("p", { id: "keys", class: "note" }, "Drag across what to watch. With the keyboard, the arrows move the region, and Shift with an arrow resizes it.");
  const form = html(
    "form",
    { class: "stack", onsubmit },
    field("Name", title),
    field("Classifier", classifier),
    note("Sensors that ask the same question, such as parking spaces, can share one."),
    field("Seconds that an answer must hold", hold),
    html("div", { class: "row" }, submit, edited && button("Delete…", () => notice.attempt(remove)), link("sensors", {}, "Cancel")),
    notice.node,
  );
  return html("div", { id: "drawing" }, card(edited ? name(edited) : ["A new sensor on ", name(camera)], keys, region.area, region.words), card(null, form));
}
