"""Everyday chat, in Chromium."""

import json
import re
import subprocess
import sys

from playwright.sync_api import expect

from tests.support.apps import CHAT, VISION, eventually, launched
from tests.support.files import plain
from tests.support.pages import Tab, exchange, log_in, upload
from tests.support.tiny import language_model
from tests.ui.test_asking import THINKS

CLOCK = '[{"type": "function", "function": {"name": "clock"}}]'
COUNT_FRAMES = """const ask = requestAnimationFrame;
window.requestAnimationFrame = (draw) => { window.drawn++; return ask(draw); };"""
TO_THE_END = "view => view.scrollHeight - view.scrollTop - view.clientHeight"


def test_a_real_answer_with_its_stats_and_the_token_view(visit, app):
    tab = visit()
    tab.set(Max_tokens=12, Seed=1)
    tab.button("Why is the sky blue?").click()
    expected = app.chat("Why is the sky blue?", temperature=0.7, seed=1).choices[0].message.content
    expect(tab.answers).to_have_text(expected)
    expect(tab.root.locator(".stats")).to_contain_text("tokens/s \u00b7 context 48 of 8,192")
    tab.click("Continue")
    expect(tab.root.locator(".stats")).to_contain_text("context 60")

    tab.click("Tokens")
    tokens = tab.root.locator(".tokens > span")
    expect(tokens).to_have_count(24)
    expect(tab.root.locator(".legend")).to_contain_text("Unlikely")
    start = "".join(tokens.all_text_contents()[:3])
    tokens.nth(3).click()
    option = tab.root.locator(".alternatives button").last
    picked = json.loads(option.locator("code").text_content())
    option.click()
    expect(tokens).to_have_count(16)
    assert tab.root.locator(".tokens").text_content().startswith(start + picked)


def test_a_schema_holds_when_an_answer_goes_on_and_the_end_token_ends_it(visit, script):
    tab = visit()
    tab.set(Max_tokens=3, JSON_Schema='{"const": {"city": "Oslo", "country": "Norway"}}')
    tab.send("Where?")
    tab.set(Max_tokens=40)
    tab.click("Continue")
    expect(tab.answers.locator("code")).to_have_text('{"city": "Oslo", "country": "Norway"}')

    tab.set(JSON_Schema="")
    # Among alternatives that are all as unlikely, the lowest ids come first, and the end token is one of those.
    script("One two three")
    tab.click("Retry")
    tab.click("Tokens")
    tab.root.locator(".tokens > span").nth(2).click()
    tab.root.locator(".alternatives button", has_text="<|im_end|>").click()
    tab.settle()
    assert json.loads(tab.export())["messages"][-1]["content"] == "One two"


def test_copy_undo_and_the_system_prompt(visit, script):
    tab = visit()
    tab.set(System_prompt="Be brief.")
    script("Run\n```sh\nls -l\n```")
    tab.send("One")
    assert "system\nBe brief." in script.prompt
    expect(tab.box).to_have_value("")
    tab.click("Copy")
    assert tab.clipboard() == "Run\n```sh\nls -l\n```"
    tab.click("Copy the code")
    assert tab.clipboard() == "ls -l"
    tab.click("Undo")
    expect(tab.questions).to_have_count(0)
    expect(tab.box).to_have_value("One")

    tab.click("New chat")
    tab.send("Two")
    assert "Be brief." not in script.prompt


def test_one_button_sends_or_stops_and_a_closed_tab_ends_the_work(visit, app, script):
    tab, engine = visit(), app.backend().engine
    script("word " * 3000, delay=0.1)
    tab.box.fill("Go")
    expect(tab.button("Stop")).to_have_count(0)
    tab.button("Send").dblclick()
    expect(tab.answers).to_contain_text("word word word")
    expect(tab.button("Send")).to_have_count(0)
    tab.click("Stop")
    expect(tab.root.locator(".stats")).to_contain_text("stopped")
    expect(tab.answers).to_contain_text("word word")
    eventually(lambda: not engine.busy, seconds=5)
    tab.send("Again", wait=False)
    expect(tab.answers.nth(1)).to_contain_text("word word")
    tab.page.close()
    eventually(lambda: not engine.busy, seconds=10)


def test_text_stays_text_and_rich_answers_render(visit, script):
    tab = visit()
    hostile = '<hello there> <img src="https://pictures.test/a"> ![b](https://pictures.test/b)'
    hostile += " <form><input></form> ${alert(1)} {{x}}"
    script(f"<think>Let me see.</think>{hostile}\n\n$x^2$ **bold**\n```python\nif a < b: pass\n```")
    tab.send(hostile)
    for shown in (tab.questions, tab.answers, tab.titles):
        expect(shown).to_contain_text("<hello there> <img")
    expect(tab.root.locator(".thread, .saved").locator("img, form, input, script")).to_have_count(0)
    expect(tab.answers.locator("math, strong, pre .k")).to_have_count(4)
    expect(tab.root.locator(".reasoning p")).to_be_hidden()
    tab.root.get_by_text("Reasoning").click()
    expect(tab.root.locator(".reasoning p")).to_have_text("Let me see.")


def test_the_view_follows_the_answer_until_the_reader_scrolls_up(visit, script):
    tab = visit()
    view, lines = tab.root.locator(".conversation"), tab.answers.locator("p")
    script("a\n\n" * 2000, delay=0.02)
    tab.send("Go", wait=False)
    expect(lines.nth(40)).to_be_attached()
    expect(tab.root.locator(".waiting")).to_be_in_viewport()
    assert view.bounding_box()["height"] > 0.75 * tab.page.viewport_size["height"]

    view.hover()
    tab.page.mouse.wheel(0, -10_000)
    expect(tab.questions).to_be_in_viewport()
    lines.first.select_text()
    expect(lines.nth(lines.count() + 15)).to_be_attached()
    expect(tab.questions).to_be_in_viewport()
    assert tab.page.evaluate("String(getSelection())") == "a"

    tab.button("Go to the end").click()
    expect(lines.nth(lines.count() + 15)).to_be_attached()
    tab.click("Stop")
    eventually(lambda: view.evaluate(TO_THE_END) < 2)


def test_a_page_at_rest_draws_nothing(visit):
    page = visit(first_run=COUNT_FRAMES).page
    eventually(lambda: page.evaluate("drawn = 0; new Promise((done) => setTimeout(() => done(!drawn), 500))"))


def test_errors_are_in_plain_words_beside_what_failed(visit, script):
    tab = visit()
    script("Fine.")
    tab.send("One")
    for fields, words in [
        ({"Max_tokens": "many"}, "^Max tokens must be"),
        ({"Max_tokens": "", "Tools": '[{"type": "function"}]'}, "^Tool 1 in the Tools box"),
        ({"Tools": "", "JSON_Schema": "{"}, "JSON Schema box"),
        ({"JSON_Schema": '{"city": "string"}'}, 'Try: {"type": "object", "properties": {"city": {"type": "string"}}'),
    ]:
        tab.set(**fields)
        tab.click("Retry")
        expect(tab.root.locator(".turn.assistant .error p")).to_contain_text(re.compile(words))
    tab.set(JSON_Schema="")
    tab.click("Retry", tab.errors)
    expect(tab.answers).to_have_text("Fine.")
    expect(tab.root.locator(".versions")).to_have_text("2/2")


def test_it_says_which_turns_were_left_out(visit, script):
    tab = visit()
    tab.import_file([*exchange("old " * 5000, "Yes."), *exchange("new " * 5000, "Yes.")])
    expect(tab.answers).to_have_count(2)
    script("Fine.")
    tab.send("And now?")
    expect(tab.root.locator(".left-out")).to_have_count(2)
    expect(tab.root.locator(".aside")).to_contain_text("left out")
    assert "old" not in script.prompt


def test_compare_and_keep_one_with_its_model(visit):
    tab = visit()
    tab.set(Max_tokens=6, Seed=2, Compare="Three samples")
    tab.send("Tell a story.")
    last = tab.answers.all_text_contents()[2]
    tab.click("Keep this one")
    expect(tab.answers).to_have_text([last])
    tab.set(Compare="Two temperatures")
    tab.click("Retry")
    expect(tab.root.locator(".compare .label")).to_have_text(["Temperature 0.7", "Temperature 1.2"])
    tab.set(Compare="Two models")
    expect(tab.root.get_by_label("Second model")).to_have_value(VISION)
    tab.click("Retry")
    expect(tab.root.locator(".compare .stats")).to_contain_text(["SmolLM2-135M", "SmolVLM-256M"])
    tab.click("Keep this one")
    tab.send("Go on.")
    expect(tab.root.locator(".stats")).to_contain_text(["SmolVLM-256M"] * 2)


def test_keeping_one_ends_the_comparison_and_keeps_its_temperature(visit, script):
    script("Fine.")
    tab = visit()
    tab.set(Compare="Three samples")
    tab.send("One")
    tab.click("Keep this one")
    expect(tab.root.get_by_label("Compare")).to_have_value("off")
    for temperature in (1.2, 0.7):  # the two change places
        tab.set(Compare="Two temperatures")
        tab.click("Retry")
        tab.click("Keep this one", tab.root.locator(".rival").last)
        expect(tab.root.get_by_label("Compare")).to_have_value("off")
        expect(tab.root.get_by_role("slider", name="Temperature")).to_have_value(str(temperature))


def test_escape_stops_wherever_the_focus_is_unless_it_closes_something(visit, script):
    tab = visit()
    tab.import_file(exchange("Go", "No."))
    script("word " * 3000, delay=0.05)
    for name in ("Retry", "Continue"):
        tab.button(name).click()
        expect(tab.button("Stop")).to_be_visible()
        expect(tab.answers).to_contain_text("word")
        tab.page.keyboard.press("Escape")
        expect(tab.root.locator(".stats")).to_contain_text("stopped", timeout=10_000)

    tab.button("Continue").click()
    for opener, opened in [("[aria-label='Get code']", tab.dialog), (".picker", tab.root.locator(".models"))]:
        tab.root.locator(opener).click()
        expect(opened).to_be_visible()
        tab.page.keyboard.press("Escape")
        expect(opened).to_be_hidden()
        expect(tab.button("Stop")).to_be_visible()
    tab.button("Light or dark").click()
    tab.page.keyboard.press("Escape")
    expect(tab.root.locator(".stats")).to_contain_text("stopped", timeout=10_000)


def test_the_bar_names_the_model_that_answers(visit):
    tab, small, seeing = visit(), "SmolLM2-135M-Instruct", "SmolVLM-256M-Instruct"
    bar = tab.root.locator(".picker")
    for typed, named in [(f"https://huggingface.co/{VISION}", seeing), ("gpt-4o", small)]:
        bar.click()
        tab.root.get_by_label("Any model on the Hub").fill(typed)
        tab.click("Load")
        expect(bar).to_have_text(named)
        expect(bar.locator(".ready")).to_be_attached()
        expect(tab.errors).to_have_count(0)
    expect(tab.notices).to_contain_text(f"stands for {small}")
    tab.page.evaluate("""sessionStorage.setItem("triptych.settings.chat", '{"model": "gpt-4o"}')""")
    tab.reload()
    expect(bar).to_have_text(small)

    tab.set(Max_tokens=1)
    tab.attach(upload("a.png", plain("red")))
    expect(bar).to_have_text(seeing)
    tab.send("What is it?")
    expect(tab.root.locator(".stats")).to_contain_text(seeing)
    expect(bar).to_have_text(seeing)
    assert f"model='{VISION}'" in tab.code("triptych")
    tab.click("New chat")
    expect(bar).to_have_text(small)


def test_a_phone_shows_the_title_and_the_quantization(visit):
    with launched(title="Rhymer", quantization="int4") as app:
        app.backend()
        tab = visit(at=app, viewport={"width": 390, "height": 760})
        title, tabs = tab.page.get_by_role("heading", name="Rhymer"), tab.page.get_by_role("tablist")
        expect(title).to_be_in_viewport(ratio=1, timeout=10_000)
        place = title.bounding_box()
        assert place["width"] > 100
        assert place["y"] + place["height"] <= tabs.bounding_box()["y"]
        expect(tab.root.locator(".answerer small")).to_have_text("int4")


def test_a_visitor_on_this_machine_is_told_of_the_owners_link_until_that_is_dismissed(visit):
    tab = visit()
    expect(tab.root.locator(".owner-hint")).to_contain_text("the link that it printed")
    owner = visit(owner=True)
    owner.root.locator(".picker").click()
    expect(owner.root.locator(".model").first).to_be_visible()  # which was asked for after its standing
    expect(owner.root.locator(".owner-hint")).to_have_count(0)
    tab.click("Dismiss the hint")
    with tab.page.expect_response("**/standing"):
        tab.reload()
    tab.set()
    expect(tab.root.locator(".owner-hint")).to_have_count(0)


def test_the_picker_tells_of_each_model_and_refuses_one_that_does_not_exist(visit):
    tab = visit()
    tab.root.locator(".picker").click()
    expect(tab.root.locator(".model").first).to_contain_text(re.compile(r"135M parameters \u00b7 270 MB\s+Loaded"))
    expect(tab.root.locator(".model", has_text="SmolVLM-256M")).to_contain_text("Pictures")
    tab.root.get_by_label("Any model on the Hub").fill("no such")
    tab.click("Load")
    expect(tab.errors).to_contain_text("no such")
    expect(tab.root.locator(".picker")).to_have_text("SmolLM2-135M-Instruct")


def test_the_picker_shows_a_downloads_progress(visit, app, hub, tmp_path):
    language_model("llama", vocab_size=100_000).save_pretrained(tmp_path / "slow")
    app.backend()._vocabulary.tokenizer.save_pretrained(tmp_path / "slow")
    hub.publish("someone/slow", tmp_path / "slow")
    hub.faults["GET .*safetensors"] = hub.half_then_stall
    tab = visit()
    tab.root.locator(".picker").click()
    tab.root.get_by_label("Any model on the Hub").fill("someone/slow")
    tab.click("Load")
    expect(tab.root.locator(".top-bar > .loading")).to_contain_text(re.compile(r"\d+ of \d+ MB"))
    expect(tab.root.get_by_role("progressbar")).to_be_visible()


def test_the_switch_for_thinking(visit):
    with launched(chat_template=THINKS, tabs="chat") as app:
        tab = visit(at=app)
        assert tab.code("Exact prompt").endswith("<think>")
        tab.set(Thinking=False)
        assert tab.code("Exact prompt").endswith("<think></think>")
        assert "reasoning_effort='none'" in tab.code("openai")


def test_a_tool_call_by_hand_and_its_code(visit, script):
    tab = visit()
    script('<tool_call>{"name": "clock", "arguments": {}}</tool_call>')
    tab.set(Tools=CLOCK)
    tab.send("The time?")
    expect(tab.root.locator(".call code")).to_have_text("clock({})")
    assert tab.code("Exact prompt") == script.prompt
    assert "name='clock'" in subprocess.check_output([sys.executable, "-c", tab.code("openai")], text=True)
    script("It is noon.")
    tab.box.fill("12:00")
    tab.click("Send")
    expect(tab.answers.last).to_have_text("It is noon.")
    assert "<tool_response>\n12:00" in script.prompt


def printed_by(tab, style):
    command = ["bash" if style == "curl" else sys.executable, "-c", tab.code(style)]
    printed = subprocess.check_output(command, text=True)
    if style == "gradio_client":
        printed = printed.split("\n", 1)[1]  # the client's greeting
    return (json.loads(printed)["choices"][0]["message"]["content"] if style == "curl" else printed).strip()


def test_the_code_repeats_the_last_request_and_its_answer(visit):
    with launched(quantization="int4", context_length=256, tabs="chat") as app:
        tab = visit(at=app)
        tab.import_file([*exchange("old " * 300, "Yes."), *exchange("New", "Yes.")])
        expect(tab.answers).to_have_count(2)
        tab.set(Max_tokens=16, Temperature=2, Top_p=0.9, System_prompt='It\'s "$HOME"\nJSON')
        tab.send("Name a fruit.")
        expect(tab.root.locator(".left-out")).to_have_count(2)
        answer = json.loads(tab.export())["messages"][-1]["content"].strip()
        tab.set(Max_tokens=2, Temperature=0, Seed=1, System_prompt="Another.")
        tab.reload()
        for style in ("openai", "gradio_client", "curl", "triptych"):
            assert printed_by(tab, style) == answer, style

        tab.set(Max_tokens=4, Seed="", Temperature=2, JSON_Schema='{"type": "string", "minLength": 200}')
        tab.click("Retry")
        begun = json.loads(tab.export())["messages"][-1]["content"]
        tab.click("Continue")
        whole = json.loads(tab.export())["messages"][-1]["content"]
        assert printed_by(tab, "curl") == whole.removeprefix(begun).strip()


def test_the_code_keeps_a_system_prompt_empty(visit, script):
    script("Fine.")
    with launched(system_prompt="Rhyme.", tabs="chat") as app:
        tab = visit(at=app)
        tab.set(System_prompt="")
        tab.send("Hello")
        asked = script.prompts.pop()
        for style in ("gradio_client", "openai"):
            subprocess.check_output([sys.executable, "-c", tab.code(style)])
            assert script.prompts.pop() == asked
    assert "Rhyme" not in asked


def test_the_code_leaves_the_temperature_to_a_model_that_has_its_own(visit, tmp_path):
    config = tmp_path / "models.toml"
    config.write_text(f"[models.cool]\nsource = '{CHAT}'\ndefaults = {{ temperature = 0.1 }}")
    with launched(config=config, chat_model="cool", tabs="chat") as app:
        tab = visit(at=app)
        assert "temperature" not in tab.code("triptych")
        tab.pick(VISION)
        assert "temperature=0.7" in tab.code("triptych")


def test_two_visitors_are_batched_see_only_their_own_and_a_third_waits(visit, app, script, monkeypatch):
    engine, tabs = app.backend().engine, [visit() for _ in range(3)]
    monkeypatch.setattr(engine.runner, "max_sequences", 2)
    script("word " * 3000, delay=0.3)
    for number, tab in enumerate(tabs):
        tab.send(f"Visitor {number}", wait=False)
        expect(tab.root.locator(".thread")).to_contain_text("word" if number < 2 else "Number 1 in the queue")
    assert len(engine.scheduler.running) == 2
    for number, tab in enumerate(tabs):
        tab.click("Stop")
        expect(tab.questions.locator(".text")).to_have_text([f"Visitor {number}"])


def test_an_owners_demo_behind_a_key_with_a_way_in_and_out(browser, script, tmp_path):
    (tmp_path / "examples.txt").write_text("First example\r\nSecond example\r\n", "utf-8-sig")
    options = {"title": "My <model>", "description": "It *rhymes*.", "system_prompt": "Rhyme.", "api_key": "sesame"}
    options |= {"examples": tmp_path / "examples.txt", "tabs": "chat"}
    script("Fine.")
    with browser.new_page() as page:
        with launched(**options) as app:
            page.goto(app.url)
            expect(page.locator("input:visible")).to_have_count(1)
            log_in(page, "barley")
            expect(page.get_by_role("alert")).to_have_text("That is not the key.")
            log_in(page, "sesame")
            tab = Tab(page)
            expect(page.get_by_role("heading", name="My <model>")).to_be_visible()
            expect(page.get_by_role("tab")).to_have_text(["Chat"])
            expect(page.locator(".description em")).to_have_text("rhymes")
            expect(page.locator(".examples button")).to_have_text(["First example", "Second example"])
        with launched(**options, port=int(app.url.rpartition(":")[2])):
            tab.send("Still there?")
            tab.button("Log in").click()
            log_in(page, "sesame")
            tab.click("Retry", tab.errors)
            expect(tab.answers).to_have_text("Fine.")
            assert "Rhyme." in script.prompt
            page.get_by_role("link", name="Log out").click()
            expect(page.get_by_label("API key")).to_be_visible()
