// A hands-free call: ui/talk.py is its other end. What is said goes into the conversation as it is said.
import { messagesOf } from "../chat/messages.js";
import { voice } from "../chat/settings.js";
import { wordsOf } from "../notices.js";
import { changed } from "../redraw.js";
import { bytesOf, keep, STORED, supply } from "../saving/files.js";
import { ROUTES } from "../server.js";
import { capture } from "./capture.js";
import { EchoGate } from "./echo_gate.js";
import { speaker } from "./speaker.js";

const FRAMES_A_MESSAGE = 2;
const SENTENCE_END = /[.!?…。！？:]["”')*]*$|.{120}/;
const NO_SOCKET =
  "A live call cannot be opened from here. The microphone button still works: press it, speak, and press it again.";

/** @typedef {{item: string, turn: string, text: string, sentence: string, seconds: number}} Reply */

export class Call {
  /** @type {"connecting" | "listening" | "hearing" | "thinking"} */
  #phase = "connecting";
  caption = "";
  isMuted = false;
  /** Told how loud either side is, too often for a redraw. @type {(level: number) => void} */
  onLevel = () => {};
  /** @type {WebSocket | undefined} */
  #socket;
  /** @type {(() => void) | undefined} */
  #stopCapture;
  #gate = new EchoGate();
  /** @type {Int16Array[]} */
  #unsent = [];
  /** The last, which may still be playing. @type {Reply | undefined} */
  #reply;
  #configured = "";
  /** What was typed before it was ready. @type {Turn[]} */
  #early = [];

  /** @param {import("../chat/chat.js").Chat} chat */
  constructor(chat) {
    this.chat = chat;
    this.conversation = chat.conversation;
  }

  get state() {
    return speaker.saying === this.#reply?.turn && speaker.player.isPlaying ? "speaking" : this.#phase;
  }

  async dial() {
    const { chat, conversation } = this;
    chat.stop();
    [chat.call, chat.draft.error] = [this, ""];
    speaker.player.context.resume();
    changed();
    try {
      const lost = () => this.hangUp("The microphone was disconnected.");
      this.#stopCapture = await capture(speaker.player, (frame) => this.#hear(frame), lost);
      await conversation.load();
      const messages = messagesOf(
        "",
        conversation.path.filter(({ id }) => !this.#early.some((each) => each.id === id)),
      );
      await supply(messages);
      if (chat.call !== this) return this.hangUp();
      const socket = new WebSocket(`${ROUTES.replace(/^http/, "ws")}call`);
      this.#socket = socket;
      socket.onopen = () => this.#send({ type: "start", messages, ...this.#manner });
      socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
      socket.onclose = () => this.hangUp(this.#phase === "connecting" ? NO_SOCKET : "The call was cut off.");
    } catch (error) {
      this.hangUp(wordsOf(error));
    }
  }

  hangUp(error = "") {
    this.#stopCapture?.();
    this.#stopCapture = undefined;
    if (this.#socket) Object.assign(this.#socket, { onclose: null, onmessage: null }).close();
    if (this.chat.call !== this) return;
    this.#endReply(this.#reply?.text ?? "", { finish_reason: "cancelled" });
    speaker.hush();
    this.chat.call = undefined;
    this.chat.draft.error ||= error;
    changed();
  }

  /** What was typed. @param {Turn} turn */
  async say(turn) {
    if (this.#phase === "connecting") return void this.#early.push(turn);
    const { message } = turn;
    this.interrupt();
    await supply([message]).catch(() => {}); // the server then says which is missing
    this.#send({ type: "say", messages: [message] });
  }

  /** The history keeps only what was heard. */
  interrupt() {
    const reply = this.#reply;
    const isCutShort = reply && speaker.saying === reply.turn;
    const seconds = isCutShort ? Math.max(0, reply.seconds - speaker.player.unplayed) : 0;
    speaker.hush();
    this.caption = "";
    if (isCutShort) this.#send({ type: "played", id: reply.item, seconds });
    this.#send({ type: "hush" });
  }

  /** Passes on the settings, if they have changed. */
  keepUp() {
    const manner = JSON.stringify(this.#manner);
    if (this.#phase === "connecting" || manner === this.#configured) return;
    this.#configured = manner;
    this.#send({ type: "configure", ...this.#manner });
  }

  get #manner() {
    const { settings, setup } = this.chat;
    return {
      system: this.conversation.summary.system,
      settings: { ...settings.knobs, ...(setup.canSpeak && voice.values) },
    };
  }

  /** @param {import("./capture.js").Frame} frame */
  #hear(frame) {
    if (this.#phase === "connecting") return; // and shows no level, since nothing is heard yet
    this.onLevel(Math.max(this.isMuted ? 0 : frame.near, frame.far));
    // Muted, it sends silence, which ends a turn that had begun.
    this.#unsent.push(...(this.isMuted ? [new Int16Array(frame.samples.length)] : this.#gate.pass(frame)));
    if (this.#unsent.length < FRAMES_A_MESSAGE) return;
    const bytes = this.#unsent.splice(0).map((samples) => String.fromCharCode(...new Uint8Array(samples.buffer)));
    this.#send({ type: "sound", sound: btoa(bytes.join("")) });
  }

  /** @param {Json} news */
  #receive(news) {
    const { chat, conversation } = this;
    switch (news.type) {
      case "waiting":
        this.caption = news.text;
        break;
      case "ready":
        [this.#phase, this.caption] = ["listening", ""];
        for (const turn of this.#early.splice(0)) this.say(turn);
        chat.models.refresh();
        break;
      case "speech":
        this.interrupt();
        this.#phase = "hearing";
        break;
      case "pause":
      case "thinking":
        this.#phase = "thinking";
        break;
      case "heard":
        this.#heard(news.text, news.sound);
        break;
      case "wrote":
        this.#replyOf(news.id).text += news.text;
        if (!chat.setup.canSpeak) this.#show(this.#replyOf(news.id));
        return; // shown with its sound
      case "spoke":
        this.#spoke(this.#replyOf(news.id), news.text, news.sound);
        break;
      case "answered":
        this.#endReply(news.text, { finish_reason: news.finish_reason, error: news.error ?? undefined });
        if (this.#phase === "thinking") this.#phase = "listening";
        break;
      case "trimmed":
        if (this.#reply && this.#reply.item === news.id)
          this.#settle(this.#reply, news.text, { finish_reason: "cancelled" });
        break;
      case "failed":
        if (this.#phase === "connecting") this.hangUp(news.error);
        else chat.draft.error = news.error;
    }
    if (conversation.summary.deleted) this.hangUp();
    changed();
  }

  /** @param {string} words @param {string} sound */
  #heard(words, sound) {
    if (!words && this.#phase === "thinking") this.#phase = "listening";
    if (!words) return;
    const recording = STORED + keep(new Blob([bytesOf(sound)], { type: "audio/wav" }));
    this.chat.append(words, this.conversation, { recording });
    [this.caption, this.chat.draft.error] = [words, ""];
  }

  /** @param {string} item */
  #replyOf(item) {
    if (this.#reply?.item === item) return this.#reply;
    const { conversation } = this;
    const details = { model: this.chat.settings.values.model, finish_reason: "cancelled" };
    const { id } = conversation.add(
      conversation.path.at(-1)?.id ?? "",
      { role: "assistant", content: "" },
      { details },
    );
    conversation.writing.set(id, "");
    speaker.begin(id);
    this.#reply = { item, turn: id, text: "", sentence: "", seconds: 0 };
    return this.#reply;
  }

  /** @param {Reply} reply @param {string} words @param {string} sound */
  #spoke(reply, words, sound) {
    // A sentence may be spoken a clause at a time.
    if (!reply.sentence.endsWith(words))
      reply.sentence = SENTENCE_END.test(reply.sentence) ? words : `${reply.sentence} ${words}`;
    const caption = reply.sentence || reply.text;
    const showCaption = () => {
      if (speaker.saying === reply.turn) this.caption = caption;
      changed();
    };
    setTimeout(showCaption, 1000 * speaker.player.unplayed);
    reply.seconds += speaker.play(reply.turn, sound);
    this.#show(reply);
  }

  /** @param {Reply} reply */
  #show({ turn, text }) {
    if (this.conversation.writing.has(turn))
      this.conversation.revise(turn, { message: { role: "assistant", content: text } });
  }

  /** @param {string} text @param {Details} details */
  #endReply(text, details) {
    const reply = this.#reply;
    if (reply && this.conversation.writing.delete(reply.turn)) {
      speaker.finish(reply.turn);
      this.#settle(reply, text, details);
    } else if (details.error) {
      this.chat.draft.error = details.error;
    }
  }

  /** @param {Reply} reply @param {string} content @param {Details} details */
  #settle({ turn }, content, details) {
    const before = this.conversation.turns.get(turn)?.details;
    this.conversation.revise(turn, {
      message: { role: "assistant", content },
      details: { ...before, ...details },
      html: undefined,
    });
    if (!content && !details.error) this.conversation.discard(turn);
  }

  /** @param {object} message */
  #send(message) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }
}
