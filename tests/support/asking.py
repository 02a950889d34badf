"""Requests to a `Generation`, with no door in between."""

from tests.support.apps import user
from triptych.generation import Generation
from triptych.requests.chat_body import ChatBody
from triptych.settings import read_settings
from triptych.streams.stream import Caller, Stream
from triptych.types import TextDelta


def generation_for(model, **settings):
    """Unquantized unless told otherwise, so that answers can be compared with transformers' own."""
    return Generation(read_settings(chat_model=model, device="cpu", **{"quantization": "none"} | settings))


def request_for(generation, stream, **body):
    checked = ChatBody.read({"messages": user("Hi"), "max_tokens": 6} | body, generation.settings)
    return checked.request(generation.settings, stream)


def start(generation, trusted=True, pair=None, **body):
    stream = Stream(Caller(trusted=trusted))
    generation.chat(request_for(generation, stream, **body), stream, pair)
    return stream


def text_of(stream):
    return "".join(event.text for event in stream if isinstance(event, TextDelta))


def ask(generation, **body):
    return text_of(start(generation, **body))


def prompt_of(generation, **body):
    stream = Stream(Caller(trusted=True))
    return generation.view_prompt(request_for(generation, stream, **body), stream).text


def status(generation, name):
    return generation.directory.status(generation.catalog.resolve(name, "chat_model", True))


def state(generation, name):
    return status(generation, name).state


def generated(model, tokenizer):
    """What transformers or peft says where `ask` is greedy."""
    ids = tokenizer.apply_chat_template(user("Hi"), add_generation_prompt=True, return_tensors="pt").input_ids
    return tokenizer.decode(model.generate(input_ids=ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :])
