// History: what people did, from any tab or program, each with its Undo.

import { findAction, inWords, undoAndReport } from "../shared/actions.js";
import { get } from "../shared/api.js";
import { html, render } from "../shared/dom.js";
import { formatCount, moment, sentence } from "../shared/format.js";
import { toast } from "../shared/notices.js";
import { button, card, name, note, tag } from "../shared/parts.js";
import { watchLibrary } from "../shared/polling.js";

const PAGE_SIZE = 50;

export function history(_, signal) {
  const content = html("div", { class: "stack" });
  const known = new Map(); // by id: every action that has been seen
  let pages = 1;

  /** The action that a chain of undos began with, and whether this one put it back. */
  async function origin(action, isRedo = true) {
    if (!action?.undoes) return { first: action, isRedo };
    if (!known.has(action.undoes)) known.set(action.undoes, await findAction(action.undoes));
    return origin(known.get(action.undoes), !isRedo);
  }

  async function row(action) {
    const { id, kind, time, state, undone_by, undoable, refused } = action;
    const { first, isRedo } = await origin(action);
    const text = first && first !== action ? `${isRedo ? "Redid" : "Undid"}: ${inWords(first)}` : inWords(action);
    const verb = isRedo ? "Undo" : "Redo";
    const takeBack = () => undoAndReport(toast, id).then(refresh);
    return html(
      "li",
      { "data-key": id, class: undone_by && "undone" },
      html(
        "div",
        {},
        html("p", {}, name(text), " ", undone_by && tag("undone"), state === "refused" && tag("refused", "unknown"), state === "queued" && tag("waiting for the learner", "unsure")),
        note(moment(time), kind === "remove" && ". The images are erased, so this cannot be undone."),
        refused.length && html("p", { class: "note bad" }, `${formatCount(refused.length)} refused: ${sentence(refused[0].detail)}`),
      ),
      undoable && button(verb, takeBack, { "aria-label": `${verb}: ${inWords(first ?? action)}` }),
    );
  }

  function showMore() {
    pages++;
    refresh();
  }

  const refresh = watchLibrary(signal, async () => {
    const actions = [];
    for (let n = 0; n < pages && actions.length === n * PAGE_SIZE; n++) {
      actions.push(...(await get("actions", { limit: PAGE_SIZE, after: actions.at(-1)?.id })));
    }
    for (const action of actions) known.set(action.id, action);
    render(
      content,
      actions.length ? html("ul", {}, await Promise.all(actions.map(row))) : note("Nothing has been done yet. What you teach or correct is listed here, and can be undone."),
      actions.length === pages * PAGE_SIZE && button("Show more", showMore),
    );
    return actions.some(({ state }) => state === "queued");
  });

  return card("History", content);
}
