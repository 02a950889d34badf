"""The ways to write a model's name: its address on the Hub, and a path where none may be named."""

import pytest

from tests.support.asking import generation_for
from tests.support.checkpoints import REPO
from triptych.errors import ModelNotFoundError
from triptych.models.names import Source
from triptych.streams.stream import Stream

HUB = "https://huggingface.co"


@pytest.mark.parametrize(
    ("address", "name"),
    [
        (f"{HUB}/org/name", "org/name"),
        (f" {HUB}/org/name/?library=transformers#usage\n", "org/name"),
        ("http://www.HuggingFace.co/org/name/tree/main", "org/name"),
        ("hf.co/org/name/tree/v1.0/", "org/name@v1.0"),
        (f"{HUB}/org/name/tree/refs%2Fpr%2F7", "org/name@refs/pr/7"),
        (f"{HUB}/org/name/commit/{'a' * 40}", f"org/name@{'a' * 40}"),
        (f"{HUB}/org/name/blob/main/config.json", "org/name"),
        (f"{HUB}/org/name/discussions/3", "org/name"),
        (f"{HUB}/org/name:Q4_K_M", "org/name:Q4_K_M"),
        (f"{HUB}/org/name/blob/main/m-Q4_K_M.gguf", "org/name:m-Q4_K_M.gguf"),
        (f"{HUB}/org/name?show_file_info=m-Q8_0.gguf", "org/name:m-Q8_0.gguf"),
        (f"{HUB}/org/name/resolve/v2/a/m-00002-of-00003.gguf?download=true", "org/name@v2:a/m-00001-of-00003.gguf"),
        (f"{HUB}/org/name/tree/main/UD-Q4_K_XL", "org/name:UD-Q4_K_XL"),
        (f"{HUB}/gpt2/tree/main", "gpt2"),
    ],
)
def test_an_address_names_its_model_for_flags_and_visitors(address, name):
    assert Source.of(address, trusted=True) == Source(name)
    by_flag = generation_for(address).catalog.roles["chat_model"]
    by_visitor = generation_for("a/b", allow_models=("org/*", "gpt2")).catalog.resolve(address, "chat_model", False)
    assert (by_flag.name, by_flag.source) == (by_visitor.name, by_visitor.source) == (name, Source(name))


@pytest.mark.parametrize("path", ["", "datasets/org/name", "spaces/org/name", "org/name/tree/main/checkpoint-9"])
def test_an_address_of_anything_else_is_refused(path):
    with pytest.raises(ModelNotFoundError, match="not the address of a model"):
        Source.of(f"{HUB}/{path}", trusted=True)


@pytest.mark.parametrize("address", [f"{HUB}/closed/x?/open", f"{HUB}/closed/x#/open", "https://else.test/a/open"])
def test_an_address_gets_no_model_past_the_patterns(address):
    with pytest.raises(ModelNotFoundError):
        generation_for("a/b", allow_models=("*/open",)).catalog.resolve(address, "chat_model", False)


def test_an_address_finds_what_is_configured_and_names_a_voice(hub):
    catalog = generation_for("org/name", host="0.0.0.0").catalog
    assert catalog.identify(f"{HUB}/org/name/tree/main", False) is catalog.roles["chat_model"]
    voice = f"{HUB}/rhasspy/piper-voices/blob/main/en/en_GB/cori/high/en_GB-cori-high.onnx"
    assert catalog.resolve(voice, "voice", True).source == Source("en_GB-cori-high")


def test_a_model_is_pulled_by_its_address(hub, files):
    generation_for("a/b").pull(f"{HUB}/{REPO}/tree/main", stream := Stream())
    assert list(stream)
    assert (stream.heading.model, len(list(hub.cache.rglob("*.safetensors")))) == (REPO, 2)


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize(
    "name", ["model", "./model", "{parent}/model", "/nowhere", "~/a", r"C:\a", "a.gguf", "out/model"]
)
def test_a_folder_over_http_gets_advice_on_offering_one(hub, files, monkeypatch, name, status):
    monkeypatch.chdir(files.parent)
    (files.parent / "out").symlink_to(".")
    hub.faults[""] = lambda request: request.reply({}, status)
    with pytest.raises(ModelNotFoundError, match=r"--chat-model PATH.*--config") as refusal:
        generation_for("a/b").load(name.format(parent=files.parent), Stream())
    assert "HF_TOKEN" not in str(refusal.value)
