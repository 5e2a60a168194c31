// The panel in which a user chooses an image, sees its prediction and teaches its label.

import { outcomeInWords, outcomeOf, report, send } from "../shared/actions.js";
import { call, get, path } from "../shared/api.js";
import { html, render } from "../shared/dom.js";
import { chosen } from "../shared/files.js";
import { formatCount, quoted, sentence } from "../shared/format.js";
import { HeatMap } from "../shared/heat.js";
import { checkedLabel, labelForm } from "../shared/labels.js";
import { Notice, toast } from "../shared/notices.js";
import { button, card, fileButton } from "../shared/parts.js";
import { fileOf, picture } from "../shared/pictures.js";
import { poll, status, watchLibrary } from "../shared/polling.js";
import { conflictInWords, overrule, teach } from "../shared/teaching.js";
import { addPhotos } from "../views/teach.js";
import { finding, guessRows, verdictInWords } from "./answer.js";
import { hasLiveVideo, openCamera } from "./camera.js";

export function askPanel(signal) {
  const frame = html("div", { id: "picture", class: "mapped" }, "Drop or paste a photo");
  const heat = new HeatMap(frame);
  const [mark, advice] = [html("p", { id: "finding", role: "status" }), html("p", { id: "advice", class: "banner" })];
  const guesses = html("ol", { id: "guesses", "aria-label": "Likeliest classes" });
  const answer = html("p", { id: "answer", class: "note", role: "status" });
  const strip = html("div", { id: "newest", role: "group", "aria-label": "The stream's newest samples" });
  const outcome = new Notice();
  const { form, submit } = labelForm("A known or new label", "Teach", (label) => outcome.attempt(() => teachAs(label)));
  const cameraButton = hasLiveVideo
    ? button("Use the camera", toggleCamera)
    : fileButton("Take a photo", (files) => receive(chosen(files)), { accept: "image/*", capture: "environment" });
  // `image()` gives the file to ask about. It may also have a `camera`, a `sample`, and the version that it was `answeredBy`.
  let question = null;

  function showInstead(message) {
    for (const node of [mark, guesses, advice]) render(node);
    render(answer, message);
    heat.clear();
  }

  function choose(next, shown) {
    question?.camera?.close();
    question = next;
    heat.reset(shown);
    showInstead("Asking…");
    render(submit, next.sample ? "Relabel" : "Teach");
    if (hasLiveVideo) render(cameraButton, next.camera ? "Stop the camera" : "Use the camera");
    answer.ariaLive = mark.ariaLive = next.camera ? "off" : null;
    outcome.say();
    askNow();
  }

  const chooseFile = (file) => choose({ image: () => file }, picture(file, "The photo being asked about"));

  /** The model is asked about the sample's own image, since a thumbnail would get another answer. */
  function chooseSample(sample) {
    const small = fileOf(sample.image);
    const image = get(path("images", sample.id)).catch(() => small);
    choose({ image: () => image, sample }, picture(small, "The sample being asked about"));
  }

  function receive(photos) {
    if (photos.length === 1 && !photos[0].label) chooseFile(photos[0].file);
    else addPhotos(photos);
  }

  async function toggleCamera() {
    if (question?.camera) return chooseFile(await question.image());
    try {
      const camera = await openCamera();
      if (signal.aborted) camera.close();
      else choose({ image: camera.takePhoto, camera }, camera.video);
    } catch (error) {
      outcome.say(`The camera did not start (${error.message}). Choose a photo instead.`, {}, { bad: true });
    }
  }

  const askNow = poll(signal, 500, async () => {
    const hasModel = status.classes.length || status.pinned != null;
    const [asked, version] = [question, hasModel ? status.model_version : null];
    if (!asked || (asked.answeredBy === version && !asked.camera)) return;
    const image = await asked.image();
    const predict = (map) => call("POST", "predict", { record: false, map }, image);
    const reply =
      version == null
        ? { message: "There is no model yet. Give this photo a label, to teach the first class." }
        : await predict(heat.isWanted() || null).catch((error) => error);
    if (asked !== question) return;
    if (reply.status === undefined || reply.isRefusal) asked.answeredBy = version;
    if (!reply.top) return showInstead(reply.status === 0 ? "Waiting for the server…" : reply.message);
    const given = asked.sample && ` Its label is ${quoted(asked.sample.label)}.`;
    render(mark, finding(reply));
    render(guesses, guessRows(reply));
    render(answer, verdictInWords(reply), given, ` Model ${formatCount(reply.model_version)}.`);
    render(advice, reply.advice && sentence(reply.advice));
    heat.show(reply.abnormal, async () => {
      const { map, abnormal } = reply.map ? reply : await predict(true);
      return { map, shows: abnormal == null ? "evidence" : "abnormality" };
    });
  });

  async function teachAs(typed) {
    const asked = question;
    if (!asked) return outcome.say("Choose a photo first.", {}, { bad: true });
    const [image, label] = await Promise.all([asked.image(), checkedLabel(typed)]);
    if (!label) return;
    if (asked.sample) await relabel(asked, label);
    else await teachImage(asked, image, label, (action) => teach(action, image, label));
  }

  /** On a slow link, another photo may be on show by the time of the reply. Its panel must not show this outcome. */
  const noticeFor = (asked) => (asked === question ? [outcome, ""] : [toast, "The photo before:"]);

  async function teachImage(asked, image, label, write) {
    if (asked === question) outcome.say("Teaching…");
    const sent = await send([image], write);
    const [[notice, start], [reply], [refusal]] = [noticeFor(asked), sent.replies, sent.refusals];
    const say = (text, ...rest) => notice.say(`${start} ${text}`.trim(), ...rest);
    if (refusal?.location) {
      const insist = () => teachImage(asked, image, label, (action) => overrule(action, refusal, image, label));
      return say(conflictInWords(refusal), { [`Teach it as ${quoted(label)}`]: insist }, { bad: true });
    }
    if (reply?.outcome === "repeated") return say(outcomeInWords(reply));
    function words({ state, samples: [sample] }) {
      if (reply && reply.outcome !== "queued") return outcomeInWords(reply);
      return state === "queued" || !sample ? "Saved." : outcomeInWords(outcomeOf(sample));
    }
    report(notice, sent, { start, words });
  }

  async function relabel(asked, label) {
    if (asked === question) outcome.say("Relabelling…");
    const sent = await send([label], (action) => action.write("PUT", path("samples", asked.sample.id), { label }, { wait: true }));
    const [notice, start] = noticeFor(asked);
    report(notice, sent, { start, onundo: refresh });
    refresh();
  }

  const refresh = watchLibrary(signal, async () => {
    const asked = question;
    if (asked?.sample) {
      const now = await get(path("samples", asked.sample.id)).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
      if (now?.label !== asked.sample.label) Object.assign(asked, { sample: now && { ...asked.sample, label: now.label }, answeredBy: undefined });
      if (asked === question) render(submit, asked.sample ? "Relabel" : "Teach");
    }
    // The thumbnails do not change while the pointer or the focus is on them.
    const isInUse = () => strip.querySelector(":focus-visible") || (matchMedia("(hover)").matches && strip.matches(":hover"));
    const newest = await get("samples");
    const pick = (sample) =>
      button(html("img", { src: sample.image, alt: `Ask about this sample of ${sample.label}` }), () => chooseSample(sample));
    if (isInUse()) return true;
    render(strip, newest.filter(({ image }) => image).map(pick));
  });

  function onPhotos(event) {
    event.preventDefault();
    receive(event.detail);
  }
  addEventListener("photos", onPhotos, { signal });
  signal.addEventListener("abort", () => {
    question?.camera?.close();
    question = null;
    outcome.say();
  });

  render(answer, "Choose a photo to see what the model makes of it.");
  const chooser = fileButton("Choose photos", (files) => receive(chosen(files)), { multiple: true });
  const node = card(
    "Ask and teach",
    html("div", { id: "question" }, frame, html("div", {}, mark, guesses, answer, heat.controls)),
    advice,
    html("div", { class: "row" }, chooser, cameraButton),
    form,
    outcome.node,
    strip,
  );
  return Object.assign(node, { id: "ask" });
}
