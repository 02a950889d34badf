// A picture from the webcam.
import { Camera, html } from "../../vendor/libraries.js";
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { closeDevice, closingOn, openDevice } from "../sound/devices.js";
import { button } from "./controls.js";
import { closeDialog, openDialog } from "./dialog.js";

/** @param {Tab} tab */
export async function showCamera(tab) {
  try {
    const stream = await openDevice("camera");
    const video = Object.assign(document.createElement("video"), { srcObject: stream, muted: true, playsInline: true });
    await video.play().catch(closingOn(stream));
    const take = () => {
      const canvas = Object.assign(document.createElement("canvas"), {
        width: video.videoWidth,
        height: video.videoHeight,
      });
      canvas.getContext("2d")?.drawImage(video, 0, 0);
      canvas.toBlob((blob) => blob && tab.receive([new File([blob], "camera.jpg", { type: blob.type })]), "image/jpeg");
      closeDialog();
    };
    openDialog(
      "Camera",
      () => html`${video}${button("Take it", take, { shape: Camera, kind: "primary" })}`,
      () => closeDevice(stream),
    );
  } catch (error) {
    tab.chat.draft.error = wordsOf(error);
    changed();
  }
}
