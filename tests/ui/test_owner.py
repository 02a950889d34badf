"""The link that makes a browser the owner's."""

import re
import sys
from types import ModuleType

import pytest
from gradio import networking
from playwright.sync_api import expect

import triptych
from tests.support.apps import SMALL, App, free_port, launched
from tests.support.pages import Tab
from triptych.generation import Generation
from triptych.home.owner import owner_token
from triptych.library import shared
from triptych.settings import read_settings


@pytest.fixture
def callers(monkeypatch):
    seen, chat = [], Generation.chat
    monkeypatch.setattr(Generation, "chat", lambda *given: seen.append(given[2].caller) or chat(*given))
    return seen


@pytest.fixture
def page(browser, script):
    script("Hello.")
    with browser.new_context() as context:
        yield context.new_page()


def test_the_link_makes_an_owner_for_good_and_leaves_no_token_where_others_get_it(app, page, callers):
    for link in (app.url, app.owner_url, app.url, f"{app.url}/?token={'f' * 48}"):
        page.goto(link)
        Tab(page).send("Hi")
        assert "token" not in page.url
    assert [each.owner for each in callers] == [False, True, True, True]
    assert app.owner_token not in str(page.context.cookies())


def test_each_browser_is_a_visitor_of_its_own_whatever_link_it_is_sent(app, page, visit, callers):
    for link in (app.url, f"{app.url}/?token={'f' * 48}"):
        page.goto(link)
        Tab(page).send("Hi")
    visit().send("Hi")
    assert callers[0].salt == callers[1].salt != callers[2].salt


def test_the_link_logs_in_and_does_so_again_after_a_restart(page, callers):
    port = free_port()
    for by_link in (True, False):
        with launched(api_key="a-key", port=port, tabs="chat") as app:
            page.goto(app.owner_url if by_link else app.url)
            expect(page.locator(".shell:visible")).to_be_visible()
            page.get_by_label("Message", exact=True).fill("Hi")
            page.keyboard.press("Enter")
            expect(page.locator(".thread .markdown")).to_have_text(["Hello."] * (2 - by_link))
            page.goto("about:blank")
    assert [each.owner for each in callers] == [True, True]


def test_a_hosted_notebooks_public_link_gets_a_key(page, monkeypatch, capsys):
    port, shown = free_port(), []
    monkeypatch.setattr(shared, "_shared", None)
    monkeypatch.setattr(shared, "_settings", None)
    monkeypatch.setitem(sys.modules, "google.colab", ModuleType("google.colab"))
    monkeypatch.setattr(networking, "setup_tunnel", lambda **_: f"https://127.0.0.1:{port}")
    monkeypatch.setattr("triptych.ui.gradio_private.is_in_notebook", lambda: True)
    monkeypatch.setattr("IPython.display.display", shown.append)
    with triptych.launch(**SMALL, port=port, tabs="chat", block=False) as server:
        key = re.search(r"Key: +(\S+)", capsys.readouterr().out)[1]
        assert App(server.url).http.get("/v1/models").status_code == 401
        assert App(server.url, key).chat().choices[0].message.content == "Hello."
        [link] = (re.search(r'src="(.*?)"', frame.data)[1] for frame in shown)
        assert link.startswith(server.share_url)
        assert owner_token(read_settings().home) not in link
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())  # Gradio's own scripts
        with page.expect_response(lambda response: response.url.endswith("/login_check")) as checked:
            page.goto(link.replace("https", "http"))
        assert checked.value.ok
