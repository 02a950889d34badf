"""What does not keep the page from answering."""

import pytest
from playwright.sync_api import expect

from tests.support.apps import launched
from tests.support.pages import exchange


@pytest.fixture(scope="module")
def limited(app, tmp_path_factory):
    (voice := tmp_path_factory.mktemp("voice") / "damaged.onnx").write_text("No voice")
    voice.with_suffix(".onnx.json").write_text("{}")
    with launched(max_messages=6, voice=str(voice)) as running:
        yield running


def test_a_voice_that_cannot_be_loaded_leaves_the_written_answer_and_a_hint(visit, limited, script):
    script("Good morning.")
    (tab := visit("Audio", at=limited)).send("Hello")
    expect(tab.answers).to_have_text(["Good morning."])
    expect(tab.root.get_by_role("note")).to_contain_text(["The voice failed"])
    expect(tab.errors).to_have_count(0)


def test_past_the_limit_of_messages_the_oldest_turns_go(visit, limited, script):
    script("Noted.")
    tab = visit(at=limited)
    earlier = [message for at in range(8) for message in exchange(f"Question {at}", f"**Answer** {at}")]
    tab.import_file([{"role": "system", "content": "Be brief."}, *earlier])
    expect(tab.answers.locator("strong")).to_have_count(8)
    tab.send("The last")
    expect(tab.answers.last).to_have_text("Noted.")
    expect(tab.root.locator(".turn:not(.left-out)").first).to_contain_text("Question 6")
    for prompt in (script.prompt, tab.code("Exact prompt")):
        assert [each in prompt for each in ("Be brief.", "Question 5", "Question 6")] == [True, False, True]
