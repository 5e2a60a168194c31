// A grid of samples to select from. It is one stop for the Tab key, and the arrow keys move within it.

import { html, render } from "../shared/dom.js";
import { button, name, tag } from "../shared/parts.js";
import { thumbnail } from "../shared/pictures.js";

const SPLITS = { test: "held out", val: "validation" };

/** `selection` maps ids to samples, and the grid changes it. */
export function sampleGrid(selection, { onselect, onzoom }) {
  const node = html("ul", { id: "grid", "aria-label": "Samples. The arrow keys move, and Space selects." });
  let [samples, current, lastClicked] = [[], null, null]; // The last two are ids.

  const placeOf = (id) => samples.findIndex((sample) => sample.id === id);
  const boxAt = (place) => node.children[place]?.querySelector("input");

  function select({ id }, { shiftKey, target }) {
    const ends = [shiftKey && placeOf(lastClicked) >= 0 ? lastClicked : id, id].map(placeOf);
    for (const sample of samples.slice(Math.min(...ends), Math.max(...ends) + 1)) {
      if (target.checked) selection.set(sample.id, sample);
      else selection.delete(sample.id);
    }
    lastClicked = id;
    showState();
    onselect();
  }

  function tile(sample) {
    const { id, image, label, split, suggested } = sample;
    const tabindex = id === current ? 0 : -1;
    const suggestion = suggested && html("span", { class: "note" }, "Looks like ", name(suggested));
    const caption = html("span", { class: "caption" }, name(label), SPLITS[split] && tag(SPLITS[split]), suggestion);
    const box = html("input", { type: "checkbox", tabindex, onclick: (event) => select(sample, event) });
    const zoom = button("⤢", () => onzoom(sample), { "aria-label": "Enlarge", class: "zoom", tabindex });
    return html("li", { "data-key": id }, html("label", {}, box, thumbnail(image, ""), caption), zoom);
  }

  function showState() {
    samples.forEach(({ id }, place) => {
      boxAt(place).checked = selection.has(id);
      for (const control of node.children[place].querySelectorAll("input, button")) control.tabIndex = id === current ? 0 : -1;
    });
  }

  function show(next) {
    const [place, hadFocus] = [Math.max(0, placeOf(current)), node.contains(document.activeElement)];
    samples = next;
    if (placeOf(current) < 0) current = (samples[place] ?? samples.at(-1))?.id;
    render(node, samples.map(tile));
    showState();
    if (hadFocus && !node.contains(document.activeElement)) boxAt(placeOf(current))?.focus({ preventScroll: true });
  }

  node.addEventListener("focusin", ({ target }) => {
    current = target.closest("li")?.dataset.key ?? current;
    showState();
  });
  node.onkeydown = (event) => {
    const columns = getComputedStyle(node).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    boxAt(Math.max(0, Math.min(samples.length - 1, placeOf(current) + step)))?.focus();
  };

  return { node, show, showState };
}
