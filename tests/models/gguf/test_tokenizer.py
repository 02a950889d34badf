import json

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support.apps import CHAT
from tests.support.gguf_files import byte_tokenizer
from triptych.models.gguf.header import Header
from triptych.models.gguf.tokenizer import end_tokens, read_tokenizer


def described(architecture="llama", **stated):
    return Header({"general.architecture": architecture} | {f"tokenizer.ggml.{k}": v for k, v in stated.items()}, {})


def with_added(*added, kind=3, **stated):
    own = {key.rpartition(".")[2]: value for key, value in byte_tokenizer(259).items()}
    more = {"tokens": [*own["tokens"], *added], "token_type": own["token_type"] + [kind] * len(added)}
    return described(**own | more | stated)


def test_a_real_byte_level_tokenizer():
    real = Tokenizer.from_file(hf_hub_download(CHAT, "tokenizer.json"))
    tokens = [real.id_to_token(index) for index in range(real.get_vocab_size())]
    merges = [" ".join(pair) for pair in json.loads(real.to_str())["model"]["merges"]]
    added = real.get_added_tokens_decoder()
    types = [3 if index in added else 1 for index in range(len(tokens))]
    ours = read_tokenizer(described(model="gpt2", pre="smollm", tokens=tokens, token_type=types, merges=merges))
    text = "<|im_start|>It's  12345 ²³ — naïve 日本語 🙂 ,\n\n\t x = [1,  2] .<|im_end|>"
    assert ours.encode(text) == real.encode(text).ids
    assert ours.decode(ours.encode(text)) == text
    assert len(ours) == len(tokens)


def test_sentencepiece_merges_by_score_and_falls_back_on_bytes():
    tokens = ["<unk>", "<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    scores, types = [0] * 8 + [-3, -1, -2], [2, 3, 6, 6] + [1] * 7
    stated = {"model": "llama", "tokens": tokens, "scores": scores, "token_type": types, "bos_token_id": 1}
    tokenizer = read_tokenizer(described(**stated))
    assert tokenizer.convert_ids_to_tokens(ids := tokenizer.encode("abcé")) == ["<s>", "▁a", "bc", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(ids[1:]) == "abcé"
    assert read_tokenizer(described(**stated, add_space_prefix=False, add_bos_token=False)).encode("abc") == [5, 9]


@pytest.mark.parametrize(
    ("text", "stated", "expected"),
    [
        (" a", {}, "▁ ▁a"),  # SentencePiece
        ("<s>a</s>a", {}, "<s> ▁a </s> ▁a"),  # Llama 2 encodes each turn by itself
        ("a</s>\na", {}, "▁a </s> ▁ \n a"),
        ("<s> a", {}, "<s> ▁a"),  # Mistral's templates spell that space out
        ("a</s>a", {"metaspace.prepend_scheme": "first"}, "▁a </s> a"),
        ("a</s>a", {"add_space_prefix": False}, "a </s> a"),
    ],
)
def test_sentencepiece_opens_a_text_with_a_space(text, stated, expected):
    own = {"tokens": ["<s>", "</s>", "▁", "a", "\n", "▁a"], "token_type": [3, 3, 1, 1, 1, 1]}
    assert read_tokenizer(described(model="llama", **own, **stated)).tokenize(text) == expected.split(" ")


@pytest.mark.parametrize(("kind", "special"), [(3, True), (4, False)])
def test_an_added_token_keeps_its_id_whatever_its_letters(kind, special):
    tokenizer = read_tokenizer(with_added("<\uff5cend\u2581of turn\uff5c>", kind=kind))
    assert tokenizer.encode("<\uff5cend\u2581of turn\uff5c>") == [259]
    assert (tokenizer.added_tokens_decoder[259].special, len(tokenizer)) == (special, 260)


def test_padding_is_no_token():
    assert len(read_tokenizer(with_added("[PAD259]", kind=5))) == 259


@pytest.mark.parametrize(
    ("added", "stated", "expected"),
    [
        (["<|end|>", "<|user|>"], {}, {0, 2, 259}),
        (["<|end|>", "<|return|>", "<|call|>"], {}, {0, 2, 260, 261}),
        (["<stop>"], {"eot_token_id": 259}, {0, 2, 259}),
        (["<eos>", "<turn|>", "<|tool_response>", "</s>"], {"kind": 1}, {0, 2, 259, 260, 261}),
        (["</s>"], {}, {0, 2, 259}),
    ],
)
def test_end_tokens(added, stated, expected):
    file = with_added(*added, **stated)
    assert set(end_tokens(file, read_tokenizer(file))) == expected


def test_gemma_4_opens_with_its_bos_whatever_the_file_says_and_keeps_an_end_token_whole():
    tokens = ["<pad>", "<eos>", "<bos>", "a", "b", "ab"]
    stated = {"tokens": tokens, "token_type": [3, 1, 3, 1, 1, 1], "merges": ["a b"], "bos_token_id": 2}
    tokenizer = read_tokenizer(described("gemma4", model="gemma4", add_bos_token=False, **stated))
    assert tokenizer.encode("ab<eos>") == [2, 5, 1]
    assert tokenizer.encode("<bos>ab", add_special_tokens=False) == [2, 5]
