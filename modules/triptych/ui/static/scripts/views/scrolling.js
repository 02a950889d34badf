// The view keeps to the end of the conversation until the reader scrolls up.
import { changed } from "../redraw.js";

const NEAR_THE_END = 6; // pixels
/** @type {WeakSet<Element>} */
const watched = new WeakSet();

/** @param {Tab} tab */
export function followAnswers(tab) {
  const { chat } = tab;
  const scroller = tab.find(".conversation");
  showSought(tab);
  if (!scroller || watched.has(scroller)) return;
  watched.add(scroller);
  let lastTop = 0;
  const setFollowing = (/** @type {boolean} */ isFollowing) => follow(tab, isFollowing);
  scroller.addEventListener("scroll", () => {
    if (isAtTheEnd(scroller) || scroller.scrollTop < lastTop) setFollowing(isAtTheEnd(scroller));
    lastTop = scroller.scrollTop;
  });
  // What the reader unfolds should stay where it is.
  scroller.addEventListener("click", ({ target }) => {
    if (/** @type {Element} */ (target).closest("summary") && !chat.isBusy) setFollowing(false);
  });
  for (const gesture of ["pointerdown", "wheel", "keydown"])
    tab.element.addEventListener(gesture, () => Object.assign(tab, { sought: "" }), { passive: true });
  const sizes = new ResizeObserver(() => {
    if (tab.sought) showSought(tab);
    else if (chat.isFollowing) scroller.scrollTop = chat.conversation.turns.size ? scroller.scrollHeight : 0;
    else if (scroller.scrollHeight <= scroller.clientHeight) setFollowing(true);
    lastTop = scroller.scrollTop;
  });
  for (const each of [scroller, ...scroller.children]) sizes.observe(each);
}

/** Turns are rendered, and take their true heights, only after they are first drawn. @param {Tab} tab */
function showSought(tab) {
  if (tab.chat.isBusy && tab.chat.isFollowing) tab.sought = "";
  const turn = tab.sought && tab.find(`[data-turn="${CSS.escape(tab.sought)}"]`);
  const scroller = tab.find(".conversation");
  if (!turn || !scroller) return;
  const mark = turn.querySelector("mark") ?? turn;
  mark.closest("details")?.setAttribute("open", "");
  mark.scrollIntoView({ block: "center" });
  follow(tab, isAtTheEnd(scroller));
}

/** @param {Tab} tab @param {boolean} isFollowing */
function follow({ chat }, isFollowing) {
  if (chat.isFollowing !== isFollowing) changed();
  chat.isFollowing = isFollowing;
}

/** @param {Element} scroller */
function isAtTheEnd({ scrollHeight, scrollTop, clientHeight }) {
  return scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
}

/** @param {Tab} tab */
export function scrollToEnd(tab) {
  tab.chat.isFollowing = true;
  tab.find(".conversation > *")?.scrollIntoView(false);
  changed();
}
