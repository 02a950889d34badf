"""--draft-model, from the setting to the answer."""

import pytest
from transformers import AutoTokenizer

from tests.support import gguf_files, tiny
from tests.support.apps import CHAT, user
from tests.support.asking import ask, generation_for
from triptych.engine.draft_model import DraftModel
from triptych.errors import ModelLoadError
from triptych.serving.pool import Pool


@pytest.fixture(autouse=True)
def own_pool(monkeypatch):
    monkeypatch.setattr("triptych.generation.pool", pool := Pool())
    monkeypatch.setattr("triptych.serving.directory.pool", pool)
    yield
    pool.shut_down()


def saved(family, folder):
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    tiny.language_model(family, vocab_size=len(tokenizer)).save_pretrained(folder / family)
    tokenizer.save_pretrained(folder / family)
    return str(folder / family)


def test_drafts_are_accepted_and_change_no_answer(monkeypatch):
    accepted, record = [], DraftModel.record

    def counted(self, sequence, count):
        accepted.append(count if (own := record(self, sequence, count)) else 0)
        return own

    monkeypatch.setattr(DraftModel, "record", counted)
    drafted, plain = generation_for(CHAT, draft_model=CHAT), generation_for(CHAT, no_speculation=True)
    for sampling in ({"temperature": 0}, {"temperature": 0.8, "seed": 3}):
        body = {"messages": user("Tell me about rivers."), "max_tokens": 24, **sampling}
        assert ask(drafted, **body) == ask(plain, **body)
    assert sum(accepted) > 0


def test_another_tokenizer_is_refused(tmp_path):
    model = tiny.language_model("llama", vocab_size=gguf_files.VOCABULARY)
    draft = gguf_files.write(tmp_path / "bytes.gguf", *gguf_files.convert(model))
    with pytest.raises(ModelLoadError, match="has another tokenizer"):
        ask(generation_for(saved("llama", tmp_path), draft_model=str(draft)))


@pytest.mark.parametrize(
    ("main", "draft", "cause"),
    [("gpt2", "llama", "the chat model runs on the stock one"), ("llama", "gpt2", "fused runner")],
)
def test_both_models_need_the_fused_runner(tmp_path, main, draft, cause):
    with pytest.raises(ModelLoadError, match=cause):
        ask(generation_for(saved(main, tmp_path), draft_model=saved(draft, tmp_path)))
