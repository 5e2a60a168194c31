// The field in which a label is typed, and the question that stops a typo from becoming a class.

import { get } from "./api.js";
import { html, render } from "./dom.js";
import { quoted } from "./format.js";
import { ask } from "./notices.js";
import { button, name } from "./parts.js";
import { status } from "./polling.js";

const MAX_SUGGESTIONS = 8;
let fields = 0;

const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** A test of whether a name holds every word of `typed`, whatever their case and accents. */
export function matching(typed) {
  const words = fold(typed).split(/\s+/);
  return (label) => words.every((word) => fold(label).includes(word));
}

function suggestions(typed, classes) {
  const begins = (label) => fold(label).startsWith(fold(typed));
  const found = typed ? classes.filter(matching(typed)) : [];
  return found.sort((a, b) => begins(b) - begins(a) || a.length - b.length).slice(0, MAX_SUGGESTIONS);
}

/** A combobox. A `datalist` would cut long names off. `onpick` is called when a suggestion is chosen. */
export function labelField(description, { value = "", onpick = () => {}, known = () => status.classes, ...attributes } = {}) {
  const id = `suggestions-${++fields}`;
  const list = html("ul", { id, role: "listbox", "aria-label": "Known classes", hidden: true });
  const input = html("input", {
    value,
    role: "combobox",
    placeholder: description,
    "aria-label": description,
    "aria-controls": id,
    "aria-expanded": "false",
    "aria-autocomplete": "list",
    autocomplete: "off",
    autocapitalize: "none",
    spellcheck: "false",
    ...attributes,
  });
  let [options, active] = [[], -1];

  function show(labels, index = -1) {
    [options, active] = [labels, index];
    const option = (label, n) =>
      html("li", { id: `${id}-${n}`, role: "option", "aria-selected": `${n === active}`, onclick: () => pick(label) }, name(label));
    render(list, options.map(option));
    list.hidden = !options.length;
    input.ariaExpanded = `${!list.hidden}`;
    input.setAttribute("aria-activedescendant", active < 0 ? "" : `${id}-${active}`);
  }

  function pick(label) {
    input.value = label;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    show([]);
    onpick();
  }

  input.addEventListener("input", () => show(suggestions(input.value.trim(), known())));
  input.addEventListener("blur", () => show([]));
  input.addEventListener("keydown", (event) => {
    if (!options.length || event.isComposing) return;
    if (event.key === "ArrowDown") show(options, (active + 1) % options.length);
    else if (event.key === "ArrowUp") show(options, (active > 0 ? active : options.length) - 1);
    else if (event.key === "Escape") show([]);
    else if (event.key === "Enter" && active >= 0) pick(options[active]);
    else return event.key === "Enter" && show([]); // and the form is submitted
    event.preventDefault();
  });
  list.addEventListener("mousedown", (event) => event.preventDefault()); // The input keeps the focus.
  return { input, node: html("div", { class: "combobox" }, input, list) };
}

/** A field and its button. `onlabel` gets the text, and is not called again until it has ended. */
export function labelForm(description, verb, onlabel, { submitsOnPick = false, ...attributes } = {}) {
  const onpick = () => submitsOnPick && form.requestSubmit();
  const { input, node } = labelField(description, { required: true, pattern: ".*\\S.*", onpick, ...attributes });
  const submit = html("button", { class: "primary" }, verb);
  const form = html("form", { class: "row" }, node, submit);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    try {
      await onlabel(input.value.trim());
    } finally {
      submit.ariaDisabled = null;
    }
  };
  return { form, input, submit };
}

/**
 * The label to use for what was typed, or null. It asks first if a new name is close to a class other
 * than `besides`, or differs only in case or separators from a label that is `coming` in the same batch.
 */
export async function checkedLabel(label, { besides = null, coming = [], base = "" } = {}) {
  if (coming.includes(label)) return label;
  const letters = (text) => text.toLowerCase().replace(/[\s_.-]+/g, "");
  const twins = status.classes.includes(label) ? [] : coming.filter((other) => letters(other) === letters(label));
  const similar = [...new Set([...twins, ...(await get(`${base}classes/similar`, { label }))])].filter((known) => known !== besides);
  if (!similar.length) return label;
  return ask(`${quoted(label)} is not a class yet`, (answer) => [
    html("p", {}, twins.length ? "Other photos on the list have nearly the same label." : "Did you mean a class that is already there?"),
    similar.map((known, n) => button(`Use ${quoted(known)}`, () => answer(known), { class: !n && "primary" })),
    button(`Create ${quoted(label)}`, () => answer(label)),
  ]);
}
