import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.checkpoints import REPO, SHARDS


@pytest.fixture
def files(tmp_path, hub):
    """A folder shaped like a model in two shards, which the mock Hub serves too."""
    folder = tmp_path / "model"
    folder.mkdir()
    for number, name in enumerate(SHARDS):
        save_file({name: np.full(5000, number + 1, np.float32)}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {name: name for name in SHARDS}}))
    (folder / "config.json").write_text('{"model_type": "llama"}')
    (folder / "tokenizer.json").write_text(json.dumps({"vocab": list(range(99))}))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}" * 9)
    hub.publish(REPO, folder)
    return folder


@pytest.fixture
def xet(hub, tmp_path, monkeypatch):
    """The mock Hub's weights come through the real hf_xet, as the real Hub's do."""
    from huggingface_hub import constants
    from huggingface_hub.utils._xet import abort_xet_session

    for name, value in {"HF_XET_CACHE": str(tmp_path / "xet"), "HF_XET_TELEMETRY_ENABLED": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.xet_files = {}
    yield hub
    abort_xet_session()
