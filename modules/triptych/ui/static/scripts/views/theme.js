// Light or dark: the system's choice, until the person makes one. Gradio reads the same class.
import { recall, remember } from "../saving/memory.js";

export function restoreTheme() {
  const isDark = recall("dark");
  if (isDark !== null) document.body.classList.toggle("dark", isDark);
}

export function switchTheme() {
  remember("dark", document.body.classList.toggle("dark"));
}
