"""One tab of the page, as a person uses it."""

import json

from playwright.sync_api import expect


def log_in(page, key):
    page.get_by_label("username").fill("anyone")
    page.get_by_label("password").fill(key)
    page.get_by_role("button", name="Login").click()


class Tab:
    def __init__(self, page, name):
        self.page = page
        page.get_by_role("tab", name=name).click()
        self.root = page.locator("[role=tabpanel]:visible")
        self.questions = self.root.locator(".thread .turn.user")
        self.answers = self.root.locator(".thread .markdown")
        self.live = self.root.locator(".live")
        self.notice = self.root.locator(".notice")
        self.box = self.root.locator(".composer textarea")
        expect(self.root.locator("select option").first).to_be_attached()

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True).last

    def click(self, name):
        self.button(name).click()
        self.settle()

    def settle(self):
        expect(self.root.locator(".busy")).to_have_count(0)

    def send(self, text, wait=True):
        self.box.fill(text)
        self.box.press("Enter")
        expect(self.questions.last).to_contain_text(text[:40])
        if wait:
            self.settle()

    def open_drawer(self, name):
        drawer = self.root.locator("button.label-wrap", has_text=name)
        if "open" not in drawer.get_attribute("class").split():
            drawer.click()

    def set(self, **boxes):
        self.open_drawer("Settings")
        for label, value in boxes.items():
            self.root.get_by_label(label.replace("_", " ")).first.fill(str(value))

    def import_file(self, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.root.get_by_label("Conversation file").set_input_files(
            {"name": "chat.json", "mimeType": "application/json", "buffer": data}
        )

    def export(self):
        with self.page.expect_download() as download:
            self.button("Export").click()
        return download.value.path().read_bytes()
