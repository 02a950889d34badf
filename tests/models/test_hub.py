"""Which of a model's files are used, and what becomes of damaged ones."""

import shutil

import huggingface_hub
import pytest
import torch

from tests.support.checkpoints import DAMAGE, REPO, SHARDS, Waiter, fetched
from triptych.errors import ModelLoadError
from triptych.models.hub import Checkpoint
from triptych.models.names import Source

INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize("name", [SHARDS[1], "tokenizer.json", INDEX, "chat_template.jinja"])
@pytest.mark.parametrize("cause", [*DAMAGE, "missing"])
def test_a_damaged_file_in_the_cache_is_fetched_again_and_no_other(hub, files, name, cause):
    path = fetched() / name
    DAMAGE.get(cause, type(path).unlink)(path)
    hub.calls.clear()
    assert (fetched() / name).read_bytes() == (files / name).read_bytes()
    assert hub.downloads() == ([] if cause == "missing" else [name])  # a lost link's blob is still there


@pytest.mark.parametrize("name", [SHARDS[1], "tokenizer.json", INDEX, "config.json"])
@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_in_a_folder_is_named_with_the_cause(files, name, cause):
    DAMAGE[cause](files / name)
    with pytest.raises(ModelLoadError, match=f"{name} .*{cause}"):
        fetched(files)


@pytest.mark.parametrize("name", [SHARDS[0], INDEX])
def test_a_file_that_a_folder_lacks_is_named(files, name):
    (files / name).unlink()
    with pytest.raises(ModelLoadError, match=f"{name} is missing"):
        fetched(files)


def test_cut_pytorch_weights_are_named(tmp_path):
    torch.save({"weight": torch.ones(999)}, weights := tmp_path / "pytorch_model.bin")
    assert fetched(tmp_path) == tmp_path
    DAMAGE["cut short"](weights)
    with pytest.raises(ModelLoadError, match=r"pytorch_model\.bin is cut short"):
        fetched(tmp_path)


def test_files_that_loading_never_reads_may_be_in_any_state(files):
    (files / "results.json").write_text("{}\n{}\n")
    (files / "notes.txt").touch()
    DAMAGE["git lfs pull"](files / "tokenizer.model")
    assert fetched(files) == files


def test_a_config_that_was_edited_in_the_cache_is_kept(files):
    (fetched() / "config.json").write_text("{}")
    assert (fetched() / "config.json").read_text() == "{}"


@pytest.mark.parametrize(("name", "edit"), [("chat_template.jinja", "{{ mine }}"), ("config.json", '{"mine": 1,}')])
def test_an_edit_that_looks_like_damage_is_not_lost(files, name, edit):
    (fetched() / name).write_text(edit)
    assert (fetched() / name).read_bytes() == (files / name).read_bytes()
    assert [path.read_text() for path in fetched().glob(f"{name}.*.edited")] == [edit]


def test_a_file_that_is_damaged_on_the_hub_is_named_and_fetched_only_once(hub, files):
    hub.repos[REPO][SHARDS[0]] = b"junk"
    for _ in range(2):
        with pytest.raises(ModelLoadError, match=f"{SHARDS[0]} .*on the Hub itself"):
            fetched()
    assert hub.downloads().count(SHARDS[0]) == 1


def test_damage_that_cannot_be_mended_offline_is_named(files, monkeypatch):
    DAMAGE["empty"](fetched() / "tokenizer.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelLoadError, match=r"tokenizer\.json is empty.*HF_HUB_OFFLINE"):
        fetched()


def test_the_index_says_which_files_are_the_weights(hub, files):
    published = hub.repos[REPO]
    published["odd.safetensors"] = published[SHARDS[1]]
    published[INDEX] = published[INDEX].replace(SHARDS[1].encode(), b"odd.safetensors")
    published["consolidated.safetensors"] = published["model.fp16.safetensors"] = bytes(10**5)
    checkpoint = Checkpoint(Source(REPO))
    assert checkpoint.weight_bytes == 2 * len(published[SHARDS[0]])
    checkpoint.fetch_weights(Waiter())
    assert [name for name in hub.downloads() if name.endswith(".safetensors")] == [SHARDS[0], "odd.safetensors"]


def test_a_trainers_logs_and_a_second_tokenizer_are_not_downloaded(hub, files):
    needed = sorted(hub.repos[REPO])
    hub.repos[REPO] |= dict.fromkeys(("trainer_state.json", "eval_results.json", "tekken.json", "a.gguf"), b"{}")
    fetched()
    assert hub.downloads() == needed


def test_an_index_left_behind_by_an_earlier_save_is_passed_over(files):
    (files / SHARDS[0]).rename(files / "model.safetensors")
    (files / SHARDS[1]).unlink()
    assert Checkpoint(Source(str(files), is_path=True)).weight_files == ["model.safetensors"]


@pytest.mark.parametrize(
    "index", ["[]", '{"weight_map": {}}', '{"weight_map": {"a": 1}}', '{"weight_map": {"a": "../b"}}']
)
def test_an_index_that_names_no_files_is_refused(files, index):
    (files / INDEX).write_text(index)
    with pytest.raises(ModelLoadError, match=f"{INDEX} .*weight_map"):
        fetched(files)


def test_a_healthy_model_needs_no_network_and_no_hashing(hub, files, monkeypatch):
    folder = fetched()
    hub.calls.clear()
    monkeypatch.setattr("hashlib.file_digest", lambda *_: pytest.fail("it hashed"))
    assert (fetched(), fetched(f"{REPO}@{folder.name}"), hub.calls) == (folder, folder, [])


def test_a_model_cached_without_its_listing_loads_while_the_hub_is_down(hub, files):
    folder = fetched()
    shutil.rmtree(folder.parents[1] / "trees")
    hub.faults[""] = lambda request: request.reply({}, 500)
    assert fetched() == folder
