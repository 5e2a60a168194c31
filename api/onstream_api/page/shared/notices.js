// Tells the user what became of an action, and asks before one.

import { ApiError } from "./api.js";
import { html, render } from "./dom.js";
import { button } from "./parts.js";
import { poll } from "./polling.js";

/** A line that screen readers announce. A `closable` one has a button that clears it. */
export class Notice {
  node = html("p", { class: "notice", role: "status" });
  #following = new AbortController();

  constructor({ closable = false } = {}) {
    this.closable = closable;
  }

  /** `actions` maps a button's text to its work. */
  say(text = "", actions = {}, { bad = false } = {}) {
    this.#following.abort();
    this.#show({ text, actions, bad });
  }

  /** Shows what `describe` returns, again and again until that `isFinal` or something else is said. */
  follow(describe) {
    this.#following.abort();
    const following = (this.#following = new AbortController());
    poll(following.signal, 1000, async () => {
      const line = await describe();
      if (!following.signal.aborted) this.#show(line);
      if (line.isFinal) following.abort();
    });
  }

  #show({ text, actions, bad }) {
    const buttons = Object.entries(actions).map(([label, work]) =>
      button(label, () => this.attempt(work), { "data-key": label }),
    );
    const close = this.closable && button("×", () => this.say(), { "aria-label": "Close", class: "close" });
    render(this.node, text && [html("span", { class: bad && "bad" }, text), buttons, close]);
  }

  fail(error, actions = {}) {
    if (!(error instanceof ApiError)) reportError(error);
    this.say(error.message, actions, { bad: true });
  }

  /** Runs `work`, and shows its error if it has one. */
  async attempt(work) {
    try {
      await work();
    } catch (error) {
      this.fail(error);
    }
  }
}

/** The notice at the foot of the window, for views whose lists are long. */
export const toast = new Notice({ closable: true });

/** Opens a dialog. `content` gets the function that closes it with an answer. Cancelling answers null. */
export function ask(title, content, cancel = "Cancel") {
  return new Promise((resolve) => {
    const dialog = html("dialog", { "aria-label": title, onclose: () => answer(null) }, html("h2", {}, title));
    const close = () => dialog.close();
    function answer(value) {
      close();
      dialog.remove();
      removeEventListener("hashchange", close);
      resolve(value);
    }
    dialog.append(html("div", { class: "stack" }, content(answer), button(cancel, close, { class: "cancel" })));
    addEventListener("hashchange", close);
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Asks before an action that is hard to take back. */
export const confirmed = (title, consequence, verb) =>
  ask(title, (answer) => [html("p", {}, consequence), button(verb, () => answer(true), { class: "danger" })]);
