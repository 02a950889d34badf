// State is plain objects. Whoever changes any calls `changed`, and the views are drawn again.

/** @type {Set<() => void>} */
export const painters = new Set();
let isDue = false;

export function changed() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const paint of painters) paint();
  });
}

/** For what needs the new elements. @param {() => void} then */
export function onceDrawn(then) {
  changed();
  queueMicrotask(then);
}
