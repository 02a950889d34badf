// A conversation that has not begun.
import { html, nothing } from "../../vendor/libraries.js";
import { ROUTES } from "../server.js";
import { markdown } from "./markdown.js";

const GREETINGS = {
  chat: "What would you like to ask?",
  image: "Show a picture, and ask about it",
  audio: "Talk, and it talks back",
};

/** @param {string} name */
export async function exampleFile(name) {
  const blob = await (await fetch(`${ROUTES}static/examples/${name}`)).blob();
  return new File([blob], name, { type: blob.type });
}

/** @param {Tab} tab */
export function welcome(tab) {
  const { chat, setup } = tab;
  const example = (/** @type {Setup["examples"][0]} */ { file, text }) => {
    const use = async () => {
      if (setup.panel === "chat") chat.say(text);
      else tab.receive([await exampleFile(file)]);
      if (setup.panel === "image" && !chat.draft.held.text) chat.draft.set({ text });
      tab.focusBox();
    };
    const picture = setup.panel === "image" ? html`<img alt="" src="${ROUTES}static/examples/${file}">` : nothing;
    return html`<button type="button" @click=${use}>${picture}<span>${text}</span></button>`;
  };
  return html`<h2>${GREETINGS[setup.panel]}</h2>
    ${setup.description ? html`<div class="description rich" ${markdown(setup.description)}></div>` : nothing}
    <div class="examples">${setup.examples.map(example)}</div>`;
}
