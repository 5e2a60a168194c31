// The deployment's classifiers. Each has this page under its own address, and so its own routes.

import { call, get, path } from "./api.js";
import { html } from "./dom.js";
import { counted, quoted } from "./format.js";
import { ask, confirmed, toast } from "./notices.js";
import { button, name, note } from "./parts.js";

export const DEFAULT = "default";
const [, inAddress] = location.pathname.match(/\/classifiers\/([^/]+)\/$/) ?? [];
export const current = inAddress ? decodeURIComponent(inAddress) : DEFAULT;

/** What comes before the routes of the whole deployment, and before those of one classifier. */
export const ROOT = inAddress ? "../../" : "./";
export const baseOf = (classifier) => (classifier === DEFAULT ? ROOT : path(`${ROOT}classifiers`, classifier, "/"));

/** The `normal` class that is chosen for the current classifier, as of the latest listing. The header keeps it current. */
export const inspecting = { normal: null };

export async function listClassifiers() {
  const all = await get(`${ROOT}classifiers`);
  inspecting.normal = all.find((one) => one.name === current)?.normal ?? null;
  return all;
}

/** Sets the current classifier's `normal` or `max_miss`. */
export const writeChoices = (choices) => call("PUT", path(`${ROOT}classifiers`, current), {}, choices);

export const createClassifier = (wanted) => call("POST", `${ROOT}classifiers`, {}, { name: wanted });

async function remove(classifier) {
  const consequence = "Its samples, waiting photos, history and models are deleted. This cannot be undone.";
  if (!(await confirmed(`Delete ${quoted(classifier)}?`, consequence, "Delete"))) return;
  await call("DELETE", path(`${ROOT}classifiers`, classifier));
  if (classifier === current) location.assign(ROOT);
  else toast.say(`${quoted(classifier)} is deleted.`);
}

const create = async (wanted) => location.assign(`${baseOf((await createClassifier(wanted)).name)}#/teach`);

/** A dialog to open, make or delete a classifier. */
export async function chooseClassifier() {
  const [all, view] = [await listClassifiers(), location.hash.replace(/\?.*/, "")];
  const work = await ask("Classifiers", (answer) => {
    const line = ({ name: its, classes, review_waiting }) =>
      html(
        "li",
        {},
        html("div", {}, html("a", { href: baseOf(its) + view, "aria-current": its === current && "true" }, name(its)), note(`${counted(classes.length, "class", "classes")}, ${counted(review_waiting, "photo")} waiting`)),
        its !== DEFAULT && button("Delete…", () => answer(() => remove(its)), { "aria-label": `Delete ${its}` }),
      );
    const input = html("input", { required: true, maxlength: 64, placeholder: "A new classifier's name", "aria-label": "A new classifier's name" });
    function onsubmit(event) {
      event.preventDefault();
      answer(() => create(input.value));
    }
    return [
      note("Each answers one question, with its own classes, photos and models."),
      html("ul", { id: "classifiers" }, all.map(line)),
      html("form", { class: "row", onsubmit }, input, html("button", { class: "primary" }, "Create")),
    ];
  });
  await work?.();
}
