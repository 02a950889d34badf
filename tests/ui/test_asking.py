"""What the page asks of a model that its visitor did not set."""

from tests.support.apps import CHAT, user
from triptych.generation import Generation
from triptych.settings import read_settings
from triptych.streams.stream import Caller, Stream
from triptych.ui.asking import page_request

THINKS = (
    "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<think>{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)


def test_a_model_thinks_before_it_writes_but_not_before_it_speaks():
    generation = Generation(read_settings(chat_model=CHAT, chat_template=THINKS, device="cpu"))

    def prompt(**body):
        asking, viewing = Stream(Caller()), Stream(Caller())
        request = page_request(generation, {"messages": user("Hello"), **body}, asking)
        asking.cancel()
        return generation.view_prompt(request, viewing).text

    try:
        assert prompt().endswith("<think>")
        assert prompt(modalities=["text", "audio"]).endswith("<think></think>")
    finally:
        generation.close()
