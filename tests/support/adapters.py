"""Random LoRA adapters, made and saved by peft."""

import copy

import peft
import torch

from tests.support.checkpoints import Waiter
from triptych.models.lora import AdapterFiles
from triptych.models.names import Source


def lora(**options):
    return peft.LoraConfig(**{"init_lora_weights": False, "lora_alpha": 16} | options)


def adapted(base, folder, seed=0, **options):
    """A copy of `base` under a new adapter, which is saved in `folder`."""
    torch.manual_seed(seed)
    model = peft.get_peft_model(copy.deepcopy(base), lora(**options)).eval()
    model.save_pretrained(folder)
    return model


def loaded_into(runner, folder):
    updates, _ = AdapterFiles.find(Source(str(folder), is_path=True), False).read(Waiter())
    return runner.load_adapter(updates)
