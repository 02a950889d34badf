import pytest
from transformers import AutoTokenizer

import triptych
from tests.support import tiny
from tests.support.apps import CHAT
from triptych.generation import Generation
from triptych.library import shared
from triptych.settings import read_settings


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(("setting", "context"), [(48, 48), (10**6, 300)])
def test_the_setting_caps_the_context_and_never_stretches_it(tmp_path, monkeypatch, in_memory, setting, context):
    pair = (
        tiny.language_model("llama", vocab_size=49152, max_position_embeddings=300),
        AutoTokenizer.from_pretrained(CHAT),
    )
    for part in pair:
        part.save_pretrained(tmp_path)
    monkeypatch.setattr(shared, "_shared", Generation(read_settings(context_length=setting, device="cpu")))
    model = pair if in_memory else tmp_path
    reply = triptych.complete([5] * 40, model=model, max_tokens=500, min_tokens=500)
    assert (reply.usage.total_tokens, reply.finish_reason) == (context, "length")
    with pytest.raises(triptych.ContextLengthError, match=f"length is {context} tokens"):
        triptych.complete([5] * context, model=model)
