// Lays an answer's heat map over its photo. A map costs the server a pass, so it is fetched only to be shown.

import { get, path } from "./api.js";
import { html, render } from "./dom.js";
import { button } from "./parts.js";

const SIDE = 512; // of the canvas, in pixels
const [COLOUR, MOST_OPAQUE] = [[255, 40, 0], 0.7];
const LEGENDS = { abnormality: "Red is unlike the normal class.", evidence: "Red is what the answer rests on." };

/** The map of a recent frame, a waiting photo or a sample. */
export const mapOf = (id) => get(path("maps", id));

function pixelsOf(map) {
  const bytes = map.flat().flatMap((heat) => [...COLOUR, 255 * MOST_OPAQUE * heat]);
  const canvas = new OffscreenCanvas(map[0].length, map.length);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(bytes), canvas.width), 0, 0);
  return canvas;
}

/** `frame` holds the photo or the video. `controls` is the button and the legend, for the caller to place. */
export class HeatMap {
  #canvas = html("canvas", { class: "heat", role: "img", "aria-label": "Heat map", hidden: true });
  #legend = html("span", { class: "note" });
  #frame;
  #button;
  #answer = null;
  #wanted = { abnormal: true, other: false };

  constructor(frame, text = "Show where", attributes = {}) {
    this.#frame = frame;
    this.#button = button(text, () => this.toggle(), attributes);
    this.controls = html("div", { class: "where", hidden: true }, this.#button, this.#legend);
    frame.addEventListener("load", () => this.#draw(), { capture: true });
  }

  isWanted(abnormal = this.#answer?.abnormal) {
    return this.#wanted[abnormal ? "abnormal" : "other"];
  }

  /** Puts another photo in the frame, with no map and no choice left over. */
  reset(photo) {
    this.#frame.replaceChildren(photo, this.#canvas);
    this.#wanted = { abnormal: true, other: false };
    this.clear();
  }

  clear() {
    this.#answer = null;
    this.#canvas.hidden = this.controls.hidden = true;
    render(this.#legend);
  }

  /** `load` gives `{map, shows}` for a new answer about what is in the frame. */
  show(abnormal, load) {
    this.#answer = { abnormal, load };
    this.controls.hidden = false;
    return this.#update();
  }

  toggle() {
    if (!this.#answer) return;
    this.#wanted[this.#answer.abnormal ? "abnormal" : "other"] = !this.isWanted();
    this.#update();
  }

  async #update() {
    const answer = this.#answer;
    this.#button.ariaPressed = `${this.isWanted()}`;
    if (this.isWanted() && !answer.found?.map) {
      if (this.#canvas.hidden) render(this.#legend, "Looking…");
      answer.found = await (answer.loading ??= answer.load().catch((error) => error));
      answer.loading = null;
      if (answer !== this.#answer) return;
    }
    const { map, shows, message, status } = (this.isWanted() && answer.found) || {};
    render(this.#legend, map ? LEGENDS[shows] : message && `No map. ${status ? message : "The server gave no reply."}`);
    this.#canvas.hidden = !map;
    this.#draw();
  }

  /** The canvas has the photo's shape, so that `object-fit` puts both in the same place. */
  #draw() {
    const [canvas, photo, map] = [this.#canvas, this.#frame.firstChild, this.#answer?.found?.map];
    const sides = [photo.naturalWidth ?? photo.videoWidth, photo.naturalHeight ?? photo.videoHeight];
    if (!map || canvas.hidden) return;
    [canvas.width, canvas.height] = sides.map((side) => side && Math.round((SIDE * side) / Math.max(...sides)));
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    context.drawImage(pixelsOf(map), 0, 0, canvas.width, canvas.height);
  }
}
