// Push to talk, which needs no socket. In the Audio tab the words are sent at once; elsewhere they go into the box.
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { keep, STORED } from "../saving/files.js";
import { follow } from "../server.js";
import { closeDevice, openDevice } from "./devices.js";
import { speaker } from "./speaker.js";

export class Dictation {
  /** @type {MediaRecorder | undefined} */
  recorder;
  /** What it is doing with a recording, in words. */
  status = "";
  /** In which the recording began. @type {unknown} */
  #conversation;
  #isOpening = false;
  /** Only a press of the button sends. Otherwise the words wait in the box. */
  #sends = false;

  /** @param {import("../chat/chat.js").Chat} chat */
  constructor(chat) {
    this.chat = chat;
  }

  finish() {
    this.recorder?.stop();
  }

  /** No microphone stays open out of sight. @param {boolean} isInSight */
  keepUp(isInSight) {
    if (!isInSight || this.chat.call || this.#conversation !== this.chat.conversation) this.finish();
  }

  async toggle() {
    this.#sends = Boolean(this.recorder);
    if (this.recorder || this.#isOpening) return this.finish();
    const { chat } = this;
    const { conversation } = chat;
    if (chat.setup.panel === "audio") chat.stop();
    speaker.hush();
    [chat.draft.error, this.#isOpening] = ["", true];
    try {
      const recorder = new MediaRecorder(await openDevice("microphone"));
      recorder.ondataavailable = ({ data }) => {
        closeDevice(recorder.stream);
        this.recorder = undefined;
        this.use(new File([data], "Recording", { type: data.type }), conversation, this.#sends);
      };
      recorder.start();
      [this.recorder, this.#conversation] = [recorder, conversation];
    } catch (error) {
      chat.draft.error = wordsOf(error);
    }
    this.#isOpening = false;
    changed();
  }

  /** Until its words are known it lies in the draft, so that a failure or a reload does not lose it. @param {File} file */
  async use(file, conversation = this.chat.conversation, sends = true) {
    const { chat } = this;
    const draft = chat.draftOf(conversation);
    const recording = STORED + keep(file);
    const part = { type: "file", file: { filename: file.name, file_data: recording } };
    draft.set({ attachments: [...draft.held.attachments, part] });
    this.status = "Recognising…";
    try {
      let words = "";
      for await (const { segments, waiting } of follow("transcribe", file, new AbortController().signal)) {
        words += segments.map((/** @type {Segment} */ each) => each.text).join("");
        this.status = waiting || "Recognising…";
        changed();
      }
      if (!draft.held.attachments.includes(part)) return; // it was sent or removed meanwhile
      draft.set({ attachments: draft.held.attachments.filter((each) => each !== part) });
      if (!words.trim()) draft.error = "No speech was heard in that recording.";
      else if (sends && chat.setup.panel === "audio" && !conversation.work)
        chat.say(words.trim(), conversation, { recording });
      else draft.set({ text: `${draft.held.text} ${words.trim()}`.trim() });
    } catch (error) {
      draft.error = wordsOf(error);
    } finally {
      this.status = "";
      changed();
    }
  }
}
