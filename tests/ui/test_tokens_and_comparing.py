"""Looking at an answer's tokens, and answers side by side, in Chromium."""

import json

from playwright.sync_api import expect

from tests.support.apps import VISION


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
