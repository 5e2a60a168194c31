// What the parts of the view Sensors share.

import { Action, report, send } from "../shared/actions.js";
import { get, inParallel, path } from "../shared/api.js";
import { baseOf, ROOT } from "../shared/classifiers.js";
import { html } from "../shared/dom.js";
import { checkedLabel, labelForm } from "../shared/labels.js";
import { ask, toast } from "../shared/notices.js";
import { button, name } from "../shared/parts.js";

export const MAX_CHOICES = 9; // classes that get a button, and a key

export const sensorRoute = (sensor, rest) => path(`${ROOT}sensors`, sensor, rest);
export const frameRoute = (sensor, frame) => path(sensorRoute(sensor, "/frames"), frame);
export const cameraRoute = (camera) => path(`${ROOT}cameras`, camera, "/picture");

export const stateOf = (state) => html("strong", { class: ["unknown", "unavailable"].includes(state) ? `state ${state}` : "state" }, name(state));

/** Images that need the token, so that an `img` cannot fetch them by itself. */
export class Pictures {
  #urls = new Map(); // by route

  constructor(signal) {
    signal.addEventListener("abort", () => this.#urls.forEach((url) => URL.revokeObjectURL(url)));
  }

  /** Fetches these, unless it has them and they do not change, and lets all others go. */
  async load(routes, { changing = [] } = {}) {
    const [old, urls] = [this.#urls, new Map()];
    await inParallel(new Set([...routes, ...changing]), async (route) => {
      const isKept = old.has(route) && !changing.includes(route);
      const file = !isKept && (await get(route).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
      if (isKept || file) urls.set(route, isKept ? old.get(route) : URL.createObjectURL(file));
    });
    this.#urls = urls;
    for (const [route, url] of old) if (urls.get(route) !== url) URL.revokeObjectURL(url);
  }

  show(route, alt) {
    return this.#urls.has(route) ? html("img", { src: this.#urls.get(route), alt }) : html("span", { class: "no-image" }, "No picture");
  }
}

/** The outline of a region, for a parent that is as large as the camera's picture. */
export function place(node, [x, y, width, height]) {
  Object.assign(node.style, { left: `${100 * x}%`, top: `${100 * y}%`, width: `${100 * width}%`, height: `${100 * height}%` });
  return node;
}

export const outline = (sensor) => place(html("span", { class: "region", "data-key": sensor.name }, name(sensor.name)), sensor.region);

export async function teachFrames(sensor, frames, label) {
  const action = new Action(baseOf(sensor.classifier));
  toast.say("Saving…");
  report(toast, await send([label], () => action.write("POST", sensorRoute(sensor.name, "/label"), { label, frames }), action));
}

/** A button for each class, and one to type another. Each teaches the `frames` that are on show. */
export function choices(sensor, classes, frames, { withKeys = false } = {}) {
  async function other() {
    const typed = await ask("What does it show?", (answer) => labelForm("A label", "Teach", answer, { submitsOnPick: true, known: () => classes }).form);
    const label = typed && (await checkedLabel(typed, { base: baseOf(sensor.classifier) }));
    if (label) await teachFrames(sensor, frames, label);
  }
  const key = (n) => withKeys && html("kbd", { "aria-hidden": "true" }, `${n + 1}`);
  const choice = (label, n) => button([key(n), name(label)], () => teachFrames(sensor, frames, label), { "data-key": `class ${label}`, "data-choice": n + 1 });
  return html("div", { class: "row choices" }, classes.slice(0, MAX_CHOICES).map(choice), button(classes.length ? "Other…" : "Name it…", () => toast.attempt(other), { "data-key": "other" }));
}
