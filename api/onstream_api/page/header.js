// The header: the state of the services, and the form for the token.

import { get } from "./shared/api.js";
import { chooseClassifier, current, DEFAULT, inspecting, listClassifiers, ROOT } from "./shared/classifiers.js";
import { byId, html, render } from "./shared/dom.js";
import { counted, formatCount } from "./shared/format.js";
import { toast } from "./shared/notices.js";
import { link, name } from "./shared/parts.js";
import { poll, status } from "./shared/polling.js";

const IDLE_AFTER = 5000; // milliseconds
let learnedAt = -Infinity;

function showState(state, colour, warning = "") {
  render(byId("state"), state);
  byId("state").style.setProperty("--colour", `var(--${colour})`);
  render(byId("warning"), warning);
}

function showStatus() {
  const serving = status.model_version == null ? "No model is loaded." : "The last model still answers.";
  if (!status.bus_alive) {
    showState("Bus down", "loss", `The bus is down or cannot be written, so nothing can be taught. ${serving}`);
  } else if (status.learner_starting) {
    showState("Starting", "quiet");
  } else if (!status.learner_alive) {
    showState("Learner down", "loss", `The learner is down. ${serving} What you teach now is learned when it is back.`);
  } else if (status.lag || performance.now() - learnedAt < IDLE_AFTER) {
    showState("Learning", "gain");
  } else {
    showState("Waiting for samples", "quiet");
  }
  render(byId("waiting"), status.review_waiting && formatCount(status.review_waiting));
  const shift = "Recent photos are unlike those that were taught, so their answers are not “sure”, and the accuracy is not known. ";
  render(byId("shifted"), status.shifted && [shift, link("review", {}, `Label about ${counted(status.labels_needed, "photo")}`)]);
  const pin = `Model ${formatCount(status.pinned)} is pinned, so answers do not follow what you teach or change. `;
  render(byId("pinned"), status.pinned != null && [pin, link("models", {}, "See Models")]);
}

/** Keeps `status` current. The promise is fulfilled by the first reply. */
export const followStatus = () =>
  new Promise((resolve) =>
    poll(new AbortController().signal, 1000, async () => {
      const next = await get("status").catch((error) => error);
      if (next.status === 401) return showState("Locked", "loss", "Enter the token to go on.");
      if (next.status === 403) return showState("Locked", "loss", next.message);
      if (next.status === 404) return showState("Deleted", "loss", ["There is no such classifier. ", html("a", { href: ROOT }, "Open the default one")]);
      if (next instanceof Error) return showState("Offline", "loss", "The server cannot be reached, so what you see is old. Trying again.");
      if (next.samples_seen > status.samples_seen) learnedAt = performance.now();
      Object.assign(status, next);
      showStatus();
      resolve();
    }),
  );

/** Shows the tabs and the button that not everyone needs. The promise is fulfilled by the first reply or failure. */
export const followClassifiers = () =>
  new Promise((resolve) =>
    poll(new AbortController().signal, 2000, async () => {
      const all = await listClassifiers().catch(() => null);
      resolve();
      if (!all) return;
      byId("sensors-tab").hidden = !all.some(({ sensors }) => sensors.length) && !location.hash.startsWith("#/sensors");
      byId("defects-tab").hidden = inspecting.normal == null && !location.hash.startsWith("#/defects");
      byId("classifier").hidden = all.length < 2 && current === DEFAULT;
    }),
  );

render(byId("classifier"), html("span", { class: "note" }, "Classifier "), name(current));
byId("classifier").onclick = () => toast.attempt(chooseClassifier);

byId("unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  const code = await get("samples").then(
    () => 200,
    (error) => error.status,
  );
  const problem = { 0: "The server gave no reply, so the token was not checked.", 401: "That is not the token." }[code];
  render(byId("token-problem"), problem);
  if (problem) return;
  event.target.reset();
  event.target.hidden = true;
});
