// Stops a sound whose own button is out of sight, as in another tab.
import { nothing, render, Square } from "../../vendor/libraries.js";
import { speaker } from "../sound/speaker.js";
import { button } from "./controls.js";

const OWN_BUTTONS = "#page :is(.speaking, .call-bar, .shell[aria-busy=true] .send)";
const place = document.createElement("div");
document.getElementById("page")?.append(place);

/** It looks at the page, and so waits for the other painters. */
export function drawStopSound() {
  queueMicrotask(() => {
    const own = speaker.media
      ? [speaker.media]
      : speaker.saying
        ? [...document.querySelectorAll(OWN_BUTTONS)]
        : undefined;
    const isNeeded = own && !own.some((each) => each.checkVisibility());
    render(
      isNeeded ? button("Stop", () => speaker.hush(), { shape: Square, kind: "primary stop-sound" }) : nothing,
      place,
    );
  });
}
