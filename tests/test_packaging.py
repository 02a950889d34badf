"""The wheel, its dependencies and the Space."""

import subprocess
import sys
import tomllib

import yaml

import triptych
from tests.support.apps import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_requirements_equal_the_dependencies_with_the_voice():
    required = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert sorted(required) == sorted(PROJECT["dependencies"] + PROJECT["optional-dependencies"]["voice"])
    assert PROJECT["version"] == triptych.__version__


def test_the_space_header_fits_the_requirements():
    header = yaml.safe_load((ROOT / "README.md").read_text().split("---")[1])
    assert (header["sdk"], header["app_file"], header["python_version"][:4]) == ("gradio", "app.py", "3.12")
    assert f"gradio>={header['sdk_version'].rpartition('.')[0]}," in (ROOT / "requirements.txt").read_text()


def test_onnx_runtime_keeps_no_device_id_or_telemetry(tmp_path):
    bare = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT / "modules")}  # where CI is set, it would keep none anyway
    code = "from triptych.speech.windows import SpeechDetector; SpeechDetector()"
    subprocess.run([sys.executable, "-c", code], env=bare, check=True)
    assert list(tmp_path.rglob("*onnxruntime*")) == []
