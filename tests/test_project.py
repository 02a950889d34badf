"""The package as a whole: what it exports and imports, and how its parts are named."""

import ast
import subprocess
import sys
from collections import defaultdict

import triptych
from tests.support.apps import ROOT

PACKAGE = ROOT / "modules/triptych"
# Names that play the same part in each of the packages under a folder.
SAME_PART = {
    "__init__.py": "",
    "runner.py": "engine/",
    "cache.py": "engine/",
    "attention.py": "engine/",
    "adapters.py": "engine/",
    "layout.py": "engine/",
    "products.py": "engine/",
    "opening.py": "backends/",
    "routes.py": "protocols/",
    "reading.py": "protocols/",
    "writing.py": "protocols/",
}


def test_the_exports():
    functions = {"achat", "batch", "rerank", "chat", "complete", "embed", "launch", "speak", "transcribe", "unload"}
    errors = {
        f"{name}Error"
        for name in (
            "Triptych",
            "InvalidRequest",
            "ContextLength",
            "ModelNotFound",
            "ModelLoad",
            "Generation",
            "Busy",
            "Upstream",
        )
    }
    assert set(dir(triptych)) == functions | errors | {"Reply", "Speech", "Transcript"}
    assert all(callable(getattr(triptych, name)) for name in dir(triptych))


def test_importing_brings_in_nothing_heavy():
    code = "import sys, triptych; triptych.chat; print(sorted({'torch', 'gradio', 'fastapi'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "tests", text=True) == "[]\n"


def test_no_two_files_or_classes_share_a_name_unless_they_play_the_same_part():
    places = defaultdict(list)
    for file in sorted(PACKAGE.rglob("*.py")):
        classes = [node.name for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.ClassDef)]
        for name in (file.name, *(name.lstrip("_") for name in classes)):
            places[name].append(file.relative_to(PACKAGE).as_posix())
    shared = {name: files for name, files in places.items() if len(files) > 1}
    allowed = {name for name, folder in SAME_PART.items() if all(each.startswith(folder) for each in places[name])}
    assert {name: files for name, files in shared.items() if name not in allowed} == {}
    assert SAME_PART.keys() <= shared.keys()
