// Puts the reply about one photo into words.

import { inspecting } from "../shared/classifiers.js";
import { html } from "../shared/dom.js";
import { percent } from "../shared/format.js";
import { abnormalTag, bar, classColour, link, name, tag, verdictTag } from "../shared/parts.js";
import { status } from "../shared/polling.js";

const VERDICTS = {
  sure: "Answers this clear are nearly always right.",
  unsure: "This is its best guess.",
  unknown: "This is unlike anything that it was taught.",
};

const NO_UNKNOWN = "This kind of model cannot tell when it has seen nothing like a photo.";

/** The classes call even a defect normal if they know none like it, so their answer is not shown. */
const isOverruled = ({ abnormal, label }) => abnormal && label === inspecting.normal;

const guessRow = ({ label, probability }) =>
  html(
    "li",
    { colour: classColour(status.classes.indexOf(label)) },
    name(label),
    bar(probability),
    html("span", {}, percent(probability)),
  );

export const guessRows = (reply) => !isOverruled(reply) && reply.top.map(guessRow);

/** Whether the photo is abnormal. Without a normal class there is nothing to say. */
export function finding(reply) {
  if (reply.abnormal) return [abnormalTag(), isOverruled(reply) && " It matches no named defect."];
  if (inspecting.normal == null) return null;
  if (reply.abnormal == null) return [tag("not checked for defects", "unsure"), " ", link("defects", {}, "See why")];
  return reply.label === inspecting.normal ? tag("normal", "sure") : [tag("not abnormal", "unsure"), " Yet it looks most like a defect."];
}

export const verdictInWords = (reply) =>
  !isOverruled(reply) && [verdictTag(reply.verdict), ` ${VERDICTS[reply.verdict]}`, status.can_find_unknown === false && ` ${NO_UNKNOWN}`];
