// One tab's conversation. It lives here; the server gets it with each action and streams back what to show.
// Only HTML that the server has rendered goes into innerHTML. Everything else is set as text.
triptych.panels = {};

triptych.mount = (name, element, examples, trigger) => {
  triptych.panels[name] = new triptych.Panel(name, element, examples, trigger);
};

triptych.showMode = (chosen) =>
  document.querySelectorAll(".mode").forEach((mode, index) => mode.classList.toggle("away", index !== chosen));

triptych.make = (tag, properties = {}, ...children) => {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
};

triptych.Panel = class {
  static EMPTY = "[]";
  static PICTURE = /^data:image\/(png|jpeg|gif|webp|avif|bmp);base64,/;

  id = null; // of the saved record
  conversation = triptych.Panel.EMPTY;
  shown = {};
  action = null; // the one that the server is working on
  queued = null;

  constructor(name, element, examples, trigger) {
    Object.assign(this, { name, element, trigger, speaker: new triptych.Speaker(element) });
    for (const part of ["scroller", "thread", "live", "notice"]) this[part] = element.querySelector(`.${part}`);
    this.picker = element.querySelector("select");
    this.fileInput = element.querySelector("input");

    examples.forEach(({ text, picture_url }, example) => {
      const picture = picture_url ? [triptych.make("img", { src: picture_url, alt: "" })] : [];
      const onclick = () => this.act({ action: "example", example });
      element.querySelector(".examples").append(triptych.make("button", { type: "button", onclick }, ...picture, text));
    });
    element.addEventListener("click", (event) => this.clicked(event.target));
    element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target.dataset.token) this.clicked(event.target);
      if (event.key === "Escape") element.querySelector(".alternatives")?.remove();
    });
    this.picker.onchange = () => this.open(this.picker.value);
    this.fileInput.onchange = () => this.importFile();
    this.listSaved().then(([latest]) => latest && !this.action && this.open(latest.id));
  }

  // Actions that the server performs. One that comes during another stops it, and goes next.

  act(action, wanted = true) {
    if (!wanted) return;
    this.stop();
    if (this.action) {
      this.queued = action;
      return;
    }
    this.action = action;
    this.silenced = this.stopping = false;
    this.notice.textContent = "";
    this.element.classList.add("busy");
    this.trigger("act", { conversation: this.conversation, ...action });
  }

  stop() {
    this.speaker.hush();
    this.silenced = true;
    if (!this.action) return;
    this.stopping = true;
    this.trigger("halt");
  }

  show(view) {
    if (!view || !this.action || view.run === this.finishedRun) return;
    const { scroller, action } = this;
    const fresh = view.run !== this.shown.run;
    const following = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
    if (this.stopping && view.busy) this.trigger("halt"); // the first may have overtaken the action

    if (view.conversation !== null && (fresh || view.conversation !== this.shown.conversation)) {
      const opened = action.action === "open" || action.action === "import";
      if (opened) this.id = action.id ?? null;
      this.conversation = view.conversation;
      if (action.action !== "open") this.save();
    }
    if (view.thread !== null && (fresh || view.thread !== this.shown.thread)) this.showThread(view.thread);
    if (view.live !== this.shown.live) {
      const unfolded = this.live.querySelector("details[open]");
      this.live.innerHTML = view.live;
      if (unfolded) this.live.querySelector("details")?.setAttribute("open", "");
    }
    const heard = fresh ? 0 : this.shown.heard;
    if (!this.silenced) view.sound.slice(heard).forEach((piece) => this.speaker.play(piece));
    this.notice.textContent = view.notice;
    this.shown = { run: view.run, conversation: view.conversation, thread: view.thread, live: view.live, heard: view.sound.length };
    if (following || (fresh && action.action !== "edit") || view.notice) scroller.scrollTop = scroller.scrollHeight;
    if (!view.busy) this.finished(view.run);
  }

  finished(run) {
    const queued = this.queued;
    this.finishedRun = run;
    this.action = this.queued = null;
    this.element.classList.remove("busy");
    if (queued) this.act(queued);
    else this.inspect();
  }

  disconnected() {
    if (!this.action) return;
    this.live.replaceChildren();
    this.notice.textContent = "The server refused that, or did not answer. Your conversation is still saved in this browser.";
    this.queued = null;
    this.finished(this.shown.run);
    this.thread.querySelector(".turn.user:last-child .actions:not(:has([data-action=retry]))")?.insertAdjacentHTML(
      "beforeend",
      '<button type="button" data-action="retry">Retry</button>',
    );
  }

  inspect() {
    setTimeout(() => {
      const drawer = this.element.closest(".mode, [role=tabpanel]").querySelector(".inspected");
      const url = new URL(".", location.href).href.replace(/\/$/, "");
      if (drawer?.offsetParent) this.trigger("inspect", { conversation: this.conversation, url });
    }, 200); // a drawer that was just opened is not on the page yet
  }

  // Reading the conversation.

  turn(index) {
    const { messages, details } = JSON.parse(this.conversation);
    const at = index + (messages[0].role === "system" ? 1 : 0);
    const content = messages[at].content ?? "";
    const parts = typeof content === "string" ? [{ type: "text", text: content }] : content;
    const text = parts.filter((part) => part.type === "text").map((part) => part.text).join("\n");
    return { parts, text, details: details[at] };
  }

  showThread(html) {
    this.thread.innerHTML = html;
    for (const image of this.thread.querySelectorAll("img[data-part]")) {
      const source = this.turn(Number(image.closest(".turn").dataset.index)).parts[image.dataset.part].image_url;
      const url = source?.url ?? source;
      if (triptych.Panel.PICTURE.test(url)) image.src = url;
      else image.replaceWith("[picture] ");
    }
    for (const block of this.thread.querySelectorAll("pre")) {
      const copy = triptych.make("button", { type: "button", className: "copy-code" }, "Copy");
      copy.onclick = () => this.copy(block.querySelector("code").textContent, copy);
      block.prepend(copy);
    }
    if (this.showingTokens) this.thread.querySelector(".turn:last-child:has(.tokens)")?.classList.add("show-tokens");
  }

  // Clicks.

  clicked(target) {
    if (!target.closest(".alternatives")) this.element.querySelector(".alternatives")?.remove();
    const article = target.closest(".turn");
    const index = Number(article?.dataset.index ?? 0);
    if (target.dataset.token) return this.offerAlternatives(target, index);
    const { action, choice } = target.dataset;
    const local = {
      new: () => this.open(""),
      export: () => this.exportFile(),
      import: () => this.fileInput.click(),
      delete: () => this.deleteCurrent(),
      copy: () => this.copy(this.turn(index).text, target),
      edit: () => this.edit(article, index),
      tokens: () => (this.showingTokens = article.classList.toggle("show-tokens")),
    };
    if (local[action]) local[action]();
    else if (action) this.act({ action, index, choice: Number(choice ?? 0) });
  }

  async copy(text, button) {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Plain http on another machine has no clipboard API.
      const box = document.body.appendChild(triptych.make("textarea", { value: text }));
      box.select();
      document.execCommand("copy");
      box.remove();
    }
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1200);
  }

  edit(article, index) {
    const box = triptych.make("textarea", { value: this.turn(index).text, rows: 4, ariaLabel: "Edit the message" });
    const button = (label, onclick) => triptych.make("button", { type: "button", onclick }, label);
    const save = button("Save", () => this.act({ action: "edit", index, text: box.value }));
    const editor = triptych.make("div", { className: "editor" }, box, save, button("Cancel", () => editor.remove()));
    article.append(editor);
    box.focus();
  }

  offerAlternatives(span, index) {
    const token = Number(span.dataset.token);
    const options = this.turn(index).details.tokens[token][2].map(([text, probability], choice) => {
      const onclick = () => this.act({ action: "regrow", index, token, choice });
      const share = triptych.make("span", {}, `${(100 * probability).toFixed(1)}%`);
      const option = triptych.make("button", { type: "button", onclick }, triptych.make("code", {}, JSON.stringify(text)), share);
      option.style.setProperty("--share", `${100 * probability}%`);
      return option;
    });
    const menu = triptych.make("div", { className: "alternatives" }, triptych.make("p", {}, "Regrow the answer from"), ...options);
    span.parentElement.append(menu);
    menu.style.top = `${span.offsetTop + span.offsetHeight + 4}px`;
    menu.style.left = `${Math.max(0, Math.min(span.offsetLeft, span.parentElement.clientWidth - menu.offsetWidth))}px`;
    menu.scrollIntoView({ block: "nearest" });
  }

  // Saved conversations.

  async open(id) {
    const record = id ? await triptych.storage.get(id) : null;
    this.act({ action: "open", id: record?.id, conversation: record?.conversation ?? triptych.Panel.EMPTY });
    this.picker.value = record?.id ?? "";
  }

  async save() {
    const question = JSON.parse(this.conversation).messages.find((message) => message.role !== "system");
    try {
      if (question) {
        this.id ??= `${Date.now()}-${Math.random().toString(36).slice(2)}`;
        const title = this.turn(0).text.slice(0, 60) || "Untitled";
        await triptych.storage.put({ id: this.id, panel: this.name, title, updated: Date.now(), conversation: this.conversation });
      } else if (this.id) {
        await triptych.storage.remove(this.id);
      }
    } catch (error) {
      this.notice.textContent = `This browser could not save the conversation (${error?.name}). Export it to keep it.`;
    }
    this.listSaved();
  }

  async listSaved() {
    const records = await triptych.storage.list(this.name).catch(() => []);
    const options = records.map((record) => new Option(record.title, record.id));
    this.picker.replaceChildren(new Option(records.length ? "New conversation" : "No saved conversations", ""), ...options);
    this.picker.value = records.some((record) => record.id === this.id) ? this.id : "";
    return records;
  }

  async deleteCurrent() {
    if (!this.id || this.action || !confirm("Delete this conversation from this browser?")) return;
    await triptych.storage.remove(this.id);
    this.id = null;
    await this.listSaved();
    this.open("");
  }

  exportFile() {
    const text = JSON.stringify(JSON.parse(this.conversation), null, 1);
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    triptych.make("a", { href, download: `triptych-${this.name}.json` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10000);
  }

  importFile() {
    const reader = new FileReader(); // as bytes: the server works out the encoding
    reader.onload = () => this.act({ action: "import", file: reader.result.slice(reader.result.indexOf(",") + 1) });
    if (this.fileInput.files.length) reader.readAsDataURL(this.fileInput.files[0]);
    this.fileInput.value = "";
  }
};
