// Small elements that several views show.

import { html } from "./dom.js";
import { percent } from "./format.js";

export const address = (view, params = {}) => `#/${view}?${new URLSearchParams(params)}`.replace(/\?$/, "");

export const link = (view, params, ...children) => html("a", { href: address(view, params) }, children);

export const button = (text, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, text);

/** A user's text, which keeps its own direction and wraps anywhere. */
export const name = (text) => html("bdi", {}, text);

export const note = (...children) => html("p", { class: "note" }, children);

export const card = (title, ...children) => html("section", {}, title && html("h2", {}, title), children);

/** `kind` is a verdict, or else nothing. */
export const tag = (text, kind = "") => html("span", { class: `tag ${kind}` }, text);

export const verdictTag = (verdict) => tag(verdict, verdict);

export const abnormalTag = () => tag("abnormal", "abnormal");

/** Nothing for a camera that another program reads. */
export const cameraTag = ({ online }) => online != null && (online ? tag("online", "sure") : tag("offline", "unknown"));

export function bar(...shares) {
  const parts = shares.map((share) => {
    const part = html("i");
    part.style.width = percent(share ?? 0, 1);
    return part;
  });
  return html("span", { class: "bar" }, parts);
}

export const measure = (text, ...shares) => html("div", { class: "measure" }, html("span", {}, text), bar(...shares));

export const headings = (...cells) =>
  html("thead", {}, html("tr", {}, cells.map((cell) => html("th", { scope: "col" }, cell))));

/** Looks like a button, and opens the device's file chooser or its camera. */
export function fileButton(text, onfiles, attributes = {}) {
  function onchange({ target }) {
    const files = [...target.files];
    target.value = ""; // The same file may be chosen again.
    if (files.length) onfiles(files);
  }
  return html("label", { class: "button" }, html("input", { type: "file", onchange, ...attributes }), text);
}

/** Consecutive classes are 108° apart, which gives ten distinct hues. Each further ten are shifted by 14°. */
export function classColour(number) {
  const hue = 255 + 108 * number + 14 * Math.floor(number / 10);
  return `oklch(calc(var(--lightness) + ${number % 2 ? 6 : -3}%) 0.15 ${hue % 360})`;
}
