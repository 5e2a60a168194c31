// Opens the view that the address names. A view is a function of its parameters and an abort signal.

import { followClassifiers, followStatus } from "./header.js";
import { byId, html } from "./shared/dom.js";
import { chosen, dropped } from "./shared/files.js";
import { keepFocus } from "./shared/focus.js";
import { toast } from "./shared/notices.js";
import { classes } from "./views/classes.js";
import { defects } from "./views/defects.js";
import { history } from "./views/history.js";
import { live } from "./views/live.js";
import { models } from "./views/models.js";
import { review } from "./views/review.js";
import { samples } from "./views/samples.js";
import { sensors } from "./views/sensors.js";
import { addPhotos, teach } from "./views/teach.js";

const VIEWS = new Map(Object.entries({ live, sensors, review, samples, classes, defects, models, teach, history }));
const DOUBLE_CLICK = 350; // milliseconds
let [leave, clickedAt] = [new AbortController(), -Infinity];

function openView() {
  const [, wanted, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const view = VIEWS.has(wanted) ? wanted : "live";
  leave.abort();
  leave = new AbortController();
  toast.say();
  for (const tab of byId("views").children) tab.ariaCurrent = tab.hash === `#/${view}` ? "page" : null;
  const title = view[0].toUpperCase() + view.slice(1);
  document.title = `${title} · onstream`;
  const content = VIEWS.get(view)(new URLSearchParams(query), leave.signal);
  byId("view").replaceChildren(html("div", { id: view, class: "view" }, content));
  byId("view").ariaLabel = title;
}

/** The view gets the first chance to take the photos. Otherwise they go to Teach. */
function receive(photos) {
  if (photos.length && dispatchEvent(new CustomEvent("photos", { detail: photos, cancelable: true }))) addPhotos(photos);
}

addEventListener("paste", (event) => receive(chosen(event.clipboardData.files)));
for (const type of ["dragenter", "dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragenter" || type === "dragover");
    if (type === "drop") toast.attempt(async () => receive(await dropped(event.dataTransfer)));
  });
}
// A thumbnail that was dragged a little would otherwise arrive as a new photo.
addEventListener("dragstart", (event) => event.target instanceof HTMLImageElement && event.preventDefault());

// The second half of a double click would teach twice, or label the next photo unseen.
addEventListener(
  "click",
  (event) => {
    if (!event.target.closest("button")) return;
    if (event.detail < 2 || event.timeStamp - clickedAt > DOUBLE_CLICK) return (clickedAt = event.timeStamp);
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

byId("toast").append(toast.node);
keepFocus();
await Promise.all([followStatus(), followClassifiers()]);
openView();
addEventListener("hashchange", () => {
  openView();
  scrollTo(0, 0);
  byId("view").focus({ preventScroll: true });
});
