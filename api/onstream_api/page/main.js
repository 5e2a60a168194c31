// Polls the API, and hands each part of the page its news.

import { call } from "./api.js";
import { follow, showSamples } from "./ask.js";
import { showHistory } from "./charts.js";
import { showClasses } from "./classes.js";
import { byId, duration, percent, say, whole } from "./dom.js";

const IDLE_AFTER = 5000; // milliseconds
let progress = { samples: null, at: -Infinity };

function showState(state, colour, trouble = "") {
  say("state", state);
  byId("state").style.setProperty("--colour", `var(--${colour})`);
  say("trouble", trouble);
}

function showStatus(status) {
  if (status.samples_seen !== progress.samples) {
    progress = { samples: status.samples_seen, at: progress.samples == null ? -Infinity : performance.now() };
  }
  const serving = status.model_version == null ? "There is no model yet." : "The last model still answers.";
  if (!status.bus_alive) {
    showState("Bus down", "loss", `The bus cannot be reached, so nothing can be taught. ${serving}`);
  } else if (!status.learner_alive) {
    showState("Learner down", "loss", `The learner is down. ${serving} What you teach is kept for its return.`);
  } else if (status.lag || performance.now() - progress.at < IDLE_AFTER) {
    showState("Learning", "gain");
  } else {
    showState("Waiting for samples", "quiet");
  }
  say("samples_seen", whole(status.samples_seen));
  say("lag", status.lag ? `learned, ${whole(status.lag)} waiting` : "learned");
  say("model_version", whole(status.model_version));
}

async function refresh() {
  const [status, classes, history, feedback] = await Promise.all(
    ["status", "classes", "history", "feedback"].map((path) => call(path)),
  );
  showStatus(status);
  say("served", percent(feedback.accuracy, 1));
  say("delay", duration(feedback.median_delay_seconds));
  for (const name of ["accuracy", "a_auc", "klr", "kgr"]) say(name, percent(history.at(-1)?.[name], 1));
  showClasses(classes);
  showHistory(history, status.classes);
  follow(status);
}

async function every(milliseconds, work) {
  for (;;) {
    if (!document.hidden) await work();
    await new Promise((resume) => setTimeout(resume, milliseconds));
  }
}

every(1000, () =>
  refresh().catch((error) => showState("Offline", "loss", `These figures are old: ${error.message}. Trying again.`)),
);
every(3000, () => call("samples").then(showSamples, () => {}));
