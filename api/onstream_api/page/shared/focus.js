// When the focused control goes away, the focus moves to what held it, so the keyboard keeps its place.

let trail = []; // the element that had the focus last, and its ancestors

function catchFocus() {
  const [last] = trail;
  if (!last || last.checkVisibility() || ![last, document.body].includes(document.activeElement)) return;
  const holder = trail.find((node) => node.closest("main") && node.offsetHeight) ?? document.querySelector("main");
  if (holder.tabIndex < 0) holder.tabIndex = -1;
  holder.focus({ preventScroll: true });
}

export function keepFocus() {
  addEventListener("focusin", (event) => (trail = event.composedPath().filter((node) => node instanceof HTMLElement)));
  new MutationObserver(catchFocus).observe(document.body, { subtree: true, childList: true, attributeFilter: ["hidden"] });
}
