import random
import struct

import gguf
import pytest

from tests.support.checkpoints import DAMAGE
from tests.support.gguf_files import opened
from triptych.errors import ModelLoadError
from triptych.models.gguf.header import GgufError, read_header


def test_it_reads_what_the_gguf_package_reads(path):
    ours, theirs = read_header(path, with_tokens=True), gguf.GGUFReader(path)
    fields = {name: field.contents() for name, field in theirs.fields.items() if not name.startswith("GGUF.")}
    assert ours.metadata == fields | {"llama.attention.layer_norm_rms_epsilon": 1e-6}
    assert {name: (each.start, each.nbytes, each.shape) for name, each in ours.tensors.items()} == {
        each.name: (each.data_offset, each.n_bytes, each.data.shape) for each in theirs.tensors
    }


@pytest.mark.parametrize("cause", sorted(DAMAGE.keys() - {"link"}))
def test_a_damaged_file_is_named_with_the_cause(path, cause):
    DAMAGE[cause](path)
    with pytest.raises(ModelLoadError, match=rf"tiny\.gguf .*{cause}"):
        opened(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:900], "cut short.*header"),
        (lambda data: b"<html>" + data, "not a GGUF file"),
        (lambda data: b"GGUF\x09" + data[5:], "version 9"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian"),
        (lambda data: data[: (at := data.index(b"token_embd.weight") + 37)] + b"\xf0" + data[at + 1 :], "type 240"),
    ],
)
def test_a_header_that_cannot_be_read(path, change, cause):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelLoadError, match=cause):
        opened(path)


def test_any_wrong_byte_in_a_header_gives_its_own_error_or_none(path):
    data, chance, refused = path.read_bytes(), random.Random(0), 0
    for at in chance.sample(range(read_header(path).tensor("token_embd.weight").start), 500):
        path.write_bytes(data[:at] + bytes([chance.randrange(256)]) + data[at + 1 :])
        try:
            read_header(path, with_tokens=True)
        except GgufError:
            refused += 1
    assert 100 < refused < 500


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<QQ", 10**8, 0),
        struct.pack("<QQQ", 0, 1, 10**9),
        *(struct.pack("<QQQIIQ", 0, 1, 0, gguf.GGUFValueType.ARRAY, kind, 10**8) for kind in (0, 8, 9)),
    ],
    ids=["tensors", "a key", "numbers", "strings", "lists"],
)
def test_a_header_past_the_limits_is_refused_unread(path, start):
    with path.open("wb") as file:
        file.write(b"GGUF\3\0\0\0" + start)
        file.truncate(4 * 10**9)
    with pytest.raises(GgufError, match="over the limit"):
        read_header(path, with_tokens=True)
