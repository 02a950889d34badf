"""Fetching a model's files without loading it, and the ways in which files go bad."""

from triptych.models.hub import Checkpoint
from triptych.models.names import Source

REPO = "someone/something"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


class Waiter:
    def __init__(self):
        self.reports = []

    def report(self, state, detail=""):
        self.reports.append((state, detail))

    def admit(self, nbytes, smaller=None):
        pass


def fetched(name=REPO):
    return Checkpoint(Source.of(str(name), trusted=True)).fetch_weights(Waiter())


def _dangle(path):
    path.resolve().unlink()
    if not path.is_symlink():
        path.symlink_to("nowhere")


DAMAGE = {  # by the words that must name the cause
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "empty": lambda path: path.write_bytes(b""),
    "git lfs pull": lambda path: path.write_text(LFS_POINTER),
    "damaged": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "link": _dangle,
}
