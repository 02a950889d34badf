"""The Chat tab in Chromium."""

import json
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.apps import CHAT, VISION, eventually, launched, user
from tests.support.pages import log_in

PAIR = [*user("Caf\u00e9?"), {"role": "assistant", "content": "Oui."}]


def test_a_real_answer_with_its_stats_and_the_token_view(visit, app):
    tab = visit()
    tab.set(Max_tokens=12, Seed=1)
    tab.button("Why is the sky blue?").click()
    expected = app.chat("Why is the sky blue?", temperature=0.7, seed=1).choices[0].message.content
    expect(tab.answers).to_have_text(expected)
    expect(tab.root.locator(".stats")).to_contain_text("tokens/s \u00b7 context 48 of 8,192")
    tab.click("Continue")
    expect(tab.root.locator(".tokens > span")).to_have_count(24)

    tab.button("Tokens").click()
    start = "".join(tab.root.locator(".tokens > span").all_text_contents()[:3])
    tab.root.locator(".tokens > span").nth(3).click()
    option = tab.root.locator(".alternatives button").last
    picked = json.loads(option.locator("code").text_content())
    option.click()
    expect(tab.root.locator(".tokens > span")).to_have_count(16)
    assert tab.root.locator(".tokens").text_content().startswith(start + picked)


def test_retry_edit_copy_undo_and_the_system_prompt(visit, script):
    tab = visit()
    tab.set(System_prompt="Be brief.")
    script("First.")
    tab.send("One")
    assert "system\nBe brief." in script.prompt
    expect(tab.box).to_have_value("")
    script("Second.")
    tab.click("Retry")
    expect(tab.answers).to_have_text(["Second."])
    tab.button("Copy").click()
    assert tab.page.evaluate("navigator.clipboard.readText()") == "Second."

    tab.questions.get_by_role("button", name="Edit").click()
    tab.root.get_by_label("Edit the message").fill("Two")
    tab.click("Save")
    assert "Two" in script.prompt
    assert "One" not in script.prompt
    tab.click("Undo")
    expect(tab.questions).to_have_count(0)
    expect(tab.box).to_have_value("Two")


def test_stop_keeps_the_text_and_a_closed_tab_ends_the_work(visit, app, script):
    tab, engine = visit(), app.backend().engine
    script("word " * 3000, delay=0.1)
    tab.send("Go", wait=False)
    expect(tab.live).to_contain_text("word word")
    tab.click("Stop")
    expect(tab.root.locator(".stats")).to_contain_text("stopped")
    expect(tab.answers).to_contain_text("word word")
    eventually(lambda: not engine.busy, seconds=5)
    tab.send("Again", wait=False)
    expect(tab.live).to_contain_text("word word")
    tab.page.close()
    eventually(lambda: not engine.busy, seconds=10)


def test_text_stays_text_and_rich_answers_render(visit, script):
    tab = visit()
    hostile = '<hello there> <img src="https://pictures.test/a"> ![b](https://pictures.test/b)'
    hostile += " <form><input></form> ${alert(1)} {{x}}"
    script(f"<think>Let me see.</think>{hostile}\n\n$x^2$ **bold**\n```python\nif a < b: pass\n```")
    tab.send(hostile)
    for shown in (tab.questions, tab.answers):
        expect(shown).to_contain_text("<hello there> <img")
    expect(tab.root.locator(".thread").locator("img, form, input, script")).to_have_count(0)
    expect(tab.answers.locator("math, strong, pre .k")).to_have_count(4)
    expect(tab.root.locator(".reasoning p")).to_be_hidden()
    tab.root.get_by_text("Reasoning").click()
    expect(tab.root.locator(".reasoning p")).to_have_text("Let me see.")


def test_conversations_survive_a_reload_and_go_through_files(visit):
    tab = visit()
    tab.import_file(
        ("\ufeff" + json.dumps(PAIR, indent=1, ensure_ascii=False).replace("\n", "\r\n")).encode("utf-16-le")
    )
    expect(tab.answers).to_have_text(["Oui."])
    tab.import_file(b"not JSON")
    expect(tab.notice).to_contain_text("not valid JSON")
    exported = tab.export()
    assert json.loads(exported) == {
        "format": "triptych-conversation",
        "version": 1,
        "messages": PAIR,
        "details": [{}, {}],
    }

    tab.page.reload()
    expect(tab.answers).to_have_text(["Oui."])
    tab.click("New chat")
    expect(tab.answers).to_have_count(0)
    tab.root.get_by_label("Saved conversations").select_option(label="Caf\u00e9?")
    expect(tab.answers).to_have_text(["Oui."])
    other = visit()
    expect(other.answers).to_have_count(0)
    other.import_file(exported)
    expect(other.answers).to_have_text(["Oui."])


def test_a_failure_loses_nothing(visit, script):
    tab = visit()
    script("Fine.")
    tab.send("One")
    script("Never", fail_at=0)
    tab.click("Retry")
    expect(tab.notice).to_contain_text("scripted fault")
    expect(tab.answers).to_have_text(["Fine."])
    tab.send("Two")
    expect(tab.questions).to_have_count(2)
    tab.set(JSON_Schema="{")
    tab.box.fill("Three")
    tab.button("Send").click()
    expect(tab.notice).to_contain_text("JSON Schema box")
    expect(tab.box).to_have_value("Three")


def test_it_says_which_turns_were_left_out_and_streams_without_resending_them(visit, script):
    tab = visit()
    tab.import_file([*user("old " * 5000), PAIR[1], *user("new " * 5000), PAIR[1]])
    expect(tab.answers).to_have_count(2)
    tab.page.evaluate(
        "window.redraws = 0; new MutationObserver(() => redraws++)"
        ".observe(document.querySelector('.thread'), {childList: true})"
    )
    script("word " * 20, delay=0.03)
    tab.send("And now?")
    expect(tab.root.locator(".left-out")).to_have_count(2)
    expect(tab.root.locator(".left-out-note")).to_contain_text("left out")
    assert "old" not in script.prompt
    assert tab.page.evaluate("redraws") == 2


def test_compare_and_keep_one(visit):
    tab = visit()
    tab.set(Max_tokens=6, Seed=2)
    tab.root.get_by_label("Three samples").check()
    tab.send("Tell a story.")
    last = tab.answers.all_text_contents()[2]
    tab.click("Keep this one")
    expect(tab.answers).to_have_text([last])
    tab.root.get_by_label("Two temperatures").check()
    tab.click("Retry")
    expect(tab.root.locator(".compare .label")).to_have_text(["Temperature 0.7", "Temperature 1.2"])
    tab.root.get_by_label("Two models").check()
    expect(tab.root.get_by_label("Second model")).to_have_value(VISION)
    tab.click("Retry")
    expect(tab.root.locator(".compare .stats")).to_contain_text(["SmolLM2-135M", "SmolVLM-256M"])


def test_schema_tools_the_picker_and_the_exact_prompt(visit, script):
    tab = visit()
    script('<tool_call>{"name": "clock", "arguments": {}}</tool_call>')
    tab.set(Tools='[{"type": "function", "function": {"name": "clock"}}]')
    tab.send("The time?")
    expect(tab.root.locator(".call code")).to_have_text("clock({})")
    tab.open_drawer("Get code")
    tab.root.get_by_label("Exact prompt").check()
    expect(tab.root.locator(".inspected textarea")).to_have_value(script.prompt)

    tab.set(Tools="", JSON_Schema='{"const": {"city": "Oslo"}}')
    tab.root.get_by_label("Model", exact=True).click()
    tab.page.get_by_role("option", name=VISION).click()
    tab.click("Retry")
    expect(tab.answers.locator("code")).to_have_text('{"city": "Oslo"}')
    expect(tab.root.locator(".stats")).to_contain_text("SmolVLM")


def test_the_code_runs_as_shown(visit):
    tab = visit()
    tab.set(Max_tokens=5, Seed=3, System_prompt='It\'s "$HOME"\nJSON')
    tab.send("Name a fruit.")
    answer = json.loads(tab.export())["messages"][-1]["content"]
    tab.open_drawer("Get code")
    box = tab.root.locator(".inspected textarea")
    for style, sign in [
        ("openai", "OpenAI("),
        ("gradio_client", "client.predict"),
        ("curl", "curl "),
        ("triptych", "import triptych"),
    ]:
        tab.root.get_by_label(style, exact=True).check()
        code = eventually(lambda sign=sign: sign in (text := box.input_value()) and text)
        printed = subprocess.check_output(["bash" if style == "curl" else sys.executable, "-c", code], text=True)
        assert answer in (json.loads(printed)["choices"][0]["message"]["content"] if style == "curl" else printed)


def test_four_visitors_are_batched_see_only_their_own_and_a_fifth_waits(visit, app, script, monkeypatch):
    engine, tabs = app.backend().engine, [visit() for _ in range(5)]
    monkeypatch.setattr(engine.runner, "max_sequences", 4)
    script("word " * 3000, delay=0.3)
    for number, tab in enumerate(tabs):
        tab.send(f"Visitor {number}", wait=False)
    expect(tabs[4].live).to_contain_text("Number 1 in the queue")
    assert len(engine.scheduler.running) == 4
    for number, tab in enumerate(tabs):
        tab.click("Stop")
        expect(tab.questions.locator(".text")).to_have_text([f"Visitor {number}"])


def test_an_owners_demo_behind_a_key(browser, tmp_path):
    (tmp_path / "examples.txt").write_text("First example\r\nSecond example\r\n", "utf-8-sig")
    options = {
        "title": "My <model>",
        "description": "It *rhymes*.",
        "system_prompt": "Rhyme.",
        "examples": tmp_path / "examples.txt",
    }
    with launched(chat_model=CHAT, tabs="chat", api_key="sesame", **options) as app, browser.new_page() as page:
        page.goto(app.url)
        log_in(page, "sesame")
        expect(page.get_by_role("heading", name="My <model>")).to_be_visible()
        expect(page.get_by_role("tab")).to_have_text(["Chat"])
        expect(page.locator(".examples button")).to_have_text(["First example", "Second example"])
        page.get_by_role("button", name="Settings").first.click()
        expect(page.get_by_label("System prompt")).to_have_value("Rhyme.")


def test_an_answer_that_a_shutdown_cuts_short_is_kept(visit, script):
    script("word " * 3000, delay=0.05)
    with launched(tabs="chat") as app:
        tab = visit(at=app)
        tab.send("Go", wait=False)
        expect(tab.live).to_contain_text("word word")
    expect(tab.answers).to_contain_text("word word")
    expect(tab.root.locator(".thread .error")).to_contain_text("shutting down")


def test_the_code_leaves_the_temperature_to_a_model_that_has_its_own(visit, tmp_path):
    config = tmp_path / "models.toml"
    config.write_text(f"[models.cool]\nsource = '{CHAT}'\ndefaults = {{ temperature = 0.1 }}")
    with launched(config=config, chat_model="cool", tabs="chat") as app:
        tab = visit(at=app)
        tab.open_drawer("Get code")
        box = tab.root.locator(".inspected textarea")
        assert "temperature" not in eventually(box.input_value)
        tab.open_drawer("Settings")
        tab.root.get_by_label("Model", exact=True).click()
        tab.page.get_by_role("option", name=VISION).click()
        eventually(lambda: "temperature=0.7" in box.input_value())
