// The view keeps to the end of the conversation until the reader scrolls up.
import { changed } from "../redraw.js";

const NEAR_THE_END = 6; // pixels
/** @type {WeakSet<Element>} */
const watched = new WeakSet();

/** @param {Tab} tab */
export function followAnswers(tab) {
  const { chat } = tab;
  const scroller = tab.find(".conversation");
  if (!scroller || watched.has(scroller)) return;
  watched.add(scroller);
  let lastTop = 0;
  const setFollowing = (/** @type {boolean} */ isFollowing) => {
    if (chat.isFollowing !== isFollowing) changed();
    chat.isFollowing = isFollowing;
  };
  const isAtTheEnd = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END;
  scroller.addEventListener("scroll", () => {
    if (isAtTheEnd() || scroller.scrollTop < lastTop) setFollowing(isAtTheEnd());
    lastTop = scroller.scrollTop;
  });
  // What the reader unfolds should stay where it is.
  scroller.addEventListener("click", ({ target }) => {
    if (/** @type {Element} */ (target).closest("summary") && !chat.isBusy) setFollowing(false);
  });
  const sizes = new ResizeObserver(() => {
    if (chat.isFollowing) scroller.scrollTop = chat.conversation.turns.size ? scroller.scrollHeight : 0;
    else if (scroller.scrollHeight <= scroller.clientHeight) setFollowing(true);
    lastTop = scroller.scrollTop;
  });
  for (const each of [scroller, ...scroller.children]) sizes.observe(each);
}

/** @param {Tab} tab */
export function scrollToEnd(tab) {
  tab.chat.isFollowing = true;
  tab.find(".conversation > *")?.scrollIntoView(false);
  changed();
}
