"""Presets in the page's Settings."""

import json

import pytest
from playwright.sync_api import expect

from tests.support import mcp_server
from tests.support.apps import CHAT, user
from tests.support.pages import upload
from triptych.flows.tools.mcp_tools import close_mcp_servers
from triptych.home.presets import Preset, SavedPresets
from triptych.web.page_guard import OWN_ROUTES


@pytest.fixture
def saved(home):
    return SavedPresets(home.database.home)


def fill(tab, **fields):
    for label, text in fields.items():
        tab.dialog.get_by_label(label.replace("_", " "), exact=True).fill(text)


def post(app, route, **body):
    return app.http.post(OWN_ROUTES + route, json=body, headers={"x-triptych-browser": app.owner_token})


def test_one_is_saved_used_changed_and_deleted(visit, saved, script):
    script("one two three four")
    tab = visit(owner=True)
    tab.set(System_prompt="You are a butler.", Max_tokens=2)
    tab.click("Save as a preset")
    files = upload("gate.txt", b"The gate code is 4711."), upload("bad.pdf", b"%PDF-1.4 and no more")
    tab.dialog.get_by_label("Files of the preset").set_input_files(files)
    expect(tab.dialog.get_by_role("alert")).to_contain_text("bad.pdf")
    fill(tab, Name="butler", Temperature="9")
    tab.button("Save", tab.dialog).click()
    expect(tab.dialog.get_by_role("alert")).to_contain_text("Temperature must be")
    fill(tab, Temperature="0.2")
    tab.page.keyboard.press("Escape")  # which loses nothing
    tab.click("Save as a preset")
    tab.button("Save", tab.dialog).click()
    in_use = tab.root.get_by_role("region", name="The preset in use")
    expect(in_use).to_contain_text("gate.txt")
    assert saved.find("butler").options == {"temperature": 0.2, "max_tokens": 2}
    tab.send("Hello")
    expect(tab.answers.last).to_have_text("one two")
    assert (script.prompt.count("4711"), script.prompt.count("You are a butler.")) == (1, 1)

    tab.click("Change butler")
    fill(tab, Name="cook", System_prompt="You are a cook.")
    tab.button("Save", tab.dialog).click()
    expect(in_use).to_contain_text("You are a cook.")
    assert [(each.name, len(each.files)) for each in saved.all()] == [("cook", 1)]

    tab.click("Delete cook")
    tab.button("Delete", tab.dialog).click()
    expect(in_use).to_have_count(0)
    expect(tab.root.locator(".picker")).to_contain_text(CHAT.partition("/")[2])
    assert saved.all() == []


def test_what_was_set_for_another_model_does_not_override_it(visit, saved, script):
    saved.put(Preset("terse", CHAT, options={"temperature": 0.1, "reasoning_effort": "none"}))
    script("Yes.")
    tab = visit(owner=True)

    def asked():
        with tab.page.expect_request("**/answer") as request:
            tab.send("Hello")
        knobs = request.value.post_data_json["settings"]
        return [knobs.get(name) for name in ("model", "temperature", "thinking")]

    tab.set(Temperature=1.5)
    tab.pick("terse")
    expect(tab.root.get_by_label("Temperature").first).to_have_value("0.1")
    assert asked() == ["terse", None, None]
    tab.set(Temperature=0.4)
    assert asked() == ["terse", 0.4, None]
    tab.root.locator(".picker").click()
    tab.root.locator(".model", has_text=CHAT.partition("/")[2], has_not_text="terse").first.click()
    assert asked() == [CHAT, 1.5, True]


def test_a_form_keeps_what_it_has_no_box_for_and_can_name_no_path(app, saved, tmp_path):
    schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
    options = {"min_p": 0.05, "seed": 2**63, "response_format": schema}
    saved.put(Preset("a", CHAT, options=options))
    [form] = app.http.get(OWN_ROUTES + "home/presets", headers={"x-triptych-browser": app.owner_token}).json()["saved"]
    assert post(app, "home/presets/save", **form, was="a").status_code == 200
    assert saved.find("a").options == options
    (private := tmp_path / "private.json").write_text('{"mcpServers": {}}')
    paths = {"files": [{"name": "a", "path": str(private)}]}, {"mcp_config": str(private)}, {"model": str(tmp_path)}
    assert [post(app, "home/presets/save", **form | each, was="a").status_code for each in paths] == [400, 400, 404]
    assert "already" in post(app, "home/presets/save", **form).text


def test_its_tools_ask_for_approval_and_run_only_from_its_own_file(app, saved, script, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        saved.put(Preset(name, CHAT, mcp_config=str(mcp_server.config_file(tmp_path / name))))
    script("<tool_call>" + json.dumps({"name": "add", "arguments": {"a": 2, "b": 3}}) + "</tool_call>")

    def told(model, **more):
        reply = post(app, "answer", messages=user("Go"), settings={"model": model}, **more)
        return [line["loop"] for line in map(json.loads, filter(None, reply.text.splitlines())) if "loop" in line]

    try:
        for approved_with, result in (("b", "Error: this tool is no longer on offer."), ("a", "5")):
            kept, awaited = told("a")
            news = told(approved_with, resume=kept | {"approved": True})
            assert (awaited, [each["result"]["content"] for each in news if "result" in each]) == (
                {"awaits": 0},
                [result],
            )
    finally:
        close_mcp_servers()


def test_its_code_names_it_and_reads_the_owners_token_from_the_environment(app, saved, monkeypatch, capsys, script):
    saved.put(Preset("butler", CHAT, "You are a butler."))
    monkeypatch.setenv("TRIPTYCH_API_KEY", app.owner_token)
    script("At your service.")
    for style in ("openai", "gradio_client"):
        code = post(app, "inspect", messages=user("Hi"), settings={"model": "butler"}, style=style, url=app.url).json()
        exec(code["text"], {})
        assert "At your service." in capsys.readouterr().out
        assert "You are a butler." in script.prompt
        assert app.owner_token not in str(code)
