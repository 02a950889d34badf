import ast

import openai
import pytest
from transformers import AutoTokenizer

from tests.support.apps import CHAT
from triptych.text.infill import Infill, has_infill
from triptych.text.vocabulary import Vocabulary

BAR, SPACE = "\uff5c", "\u2581"


@pytest.mark.parametrize(
    ("tokens", "prompt"),
    [
        (["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"], "{0}A{1}B{2}"),
        (["<fim-prefix>", "<fim-suffix>", "<fim-middle>"], "{0}A{1}B{2}"),
        ([f"<{BAR}fim{SPACE}{word}{BAR}>" for word in ("begin", "hole", "end")], "{0}A{1}B{2}"),
        (["<PRE>", "<SUF>", "<MID>"], "{0}A{1}B{2}"),
        (["[PREFIX]", "[SUFFIX]", "[MIDDLE]"], "{1}B{0}A"),
    ],
)
def test_a_prompt_is_made_of_the_models_own_tokens_and_a_file_that_mentions_them_stays_text(tokens, prompt):
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    tokenizer.add_tokens(tokens[:1], special_tokens=True)
    tokenizer.add_tokens(tokens[1:])
    vocabulary = Vocabulary(tokenizer, len(tokenizer), 1000)
    infill = Infill.of(vocabulary)
    assert vocabulary.decode(infill.prompt("A", "B")) == prompt.format(*tokens)
    mention = " ".join(tokens[:2])
    ids = infill.prompt(mention, mention)
    assert vocabulary.decode(ids).count(mention) == 2
    assert [ids.count(vocabulary.added[token]) for token in tokens[:2]] == [1, 1]
    assert vocabulary.added["<|endoftext|>"] in infill.end_tokens


@pytest.mark.parametrize(
    "tokens", [["<|fim_prefix|>", "<|fim_suffix|>"], ["<pre>", "<suf>", "<mid>"], ["PREFIX", "SUFFIX"]]
)
def test_tokens_that_only_look_so(tokens):
    assert not has_infill(tokens)


def test_a_model_without_them_refuses(client):
    with pytest.raises(openai.BadRequestError) as refused:
        client.completions.create(model="default", prompt="a", suffix="b")
    assert refused.value.param == "suffix"


@pytest.mark.heavy
def test_granite_fills_in_code(client):
    name = "ibm-granite/granite-4.0-350m"
    asked = {"prompt": "def area(", "suffix": "):\n    return width * height\n", "temperature": 0}
    choice = client.completions.create(model=name, max_tokens=60, **asked).choices[0]
    function = ast.parse(asked["prompt"] + choice.text + asked["suffix"]).body[0]
    assert ([each.arg for each in function.args.args], choice.finish_reason) == (["width", "height"], "stop")
