"""Reads a peft adapter's files as low-rank updates, where that is all that it is."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from triptych.errors import ModelLoadError
from triptych.models import hardware
from triptych.models.hub import Checkpoint, Loading, list_hub_files, sizes_in
from triptych.models.names import Source

# Options that are honoured here, or that matter only in training. Any other that is set may change the arithmetic.
UNDERSTOOD = {
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "lora_dropout", "fan_in_fan_out"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "ensure_weight_tying"),
    *("base_model_name_or_path", "revision", "task_type", "auto_mapping", "peft_version", "inference_mode"),
    *("megatron_core", "qalora_group_size", "runtime_config", "eva_config"),
}
# Other ways to initialize, such as PiSSA, change the base's weights too.
PLAIN_VALUES = {"peft_type": ("LORA",), "bias": ("none",), "init_lora_weights": (True, "gaussian", "eva", "orthogonal")}
HALF = re.compile(r"base_model\.model\.(.+)\.lora_A\.weight")
WHOLE_WEIGHTS = re.compile(r"model[^/]*\.safetensors|pytorch_model[^/]*\.bin")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # the better first
AROUND_THE_DECODER = re.compile(r"^((base_model|model|language_model|text_model)\.)+")


@dataclass(frozen=True)
class LowRank:
    """Adds `scale * b @ a` to a matrix."""

    a: torch.Tensor  # [rank, inputs]
    b: torch.Tensor  # [outputs, rank]
    scale: float


class AdapterFiles:
    def __init__(self, checkpoint: Checkpoint, config: dict[str, Any], holds_base: bool = False) -> None:
        self.checkpoint, self._config, self.holds_base = checkpoint, config, holds_base
        self._tokenizer: Any = None

    @classmethod
    def find(cls, source: Source, remote_code: bool) -> "AdapterFiles | None":
        """None for a whole model. A config.json is no sign of one: trainers save the base's beside an adapter."""
        if source.is_gguf:
            return None
        checkpoint = Checkpoint(source, remote_code)
        if not (config := checkpoint.read_json("adapter_config.json")):
            return None
        names = sizes_in(checkpoint.folder) if source.is_path else list_hub_files(source)[1]
        if not (of_model := checkpoint.read_json("config.json")) or not any(map(WHOLE_WEIGHTS.fullmatch, names)):
            return cls(checkpoint, config)
        if of_model.get("has_lora_adapter"):  # Granite Speech's, which the model turns on and off
            return None
        checkpoint.weight_files = [name for name in ADAPTER_WEIGHTS if name in names][:1]
        if not checkpoint.weight_files:
            raise ModelLoadError(
                f"{source.name} has a whole model and an adapter_config.json, but no {ADAPTER_WEIGHTS[0]}. "
                "Add the adapter's weights, or remove its config."
            )
        # As in from_pretrained: a folder's adapter goes on the weights beside it, a repository's on the base it names.
        names_itself = config.get("base_model_name_or_path") == source.name.partition("@")[0]
        return cls(checkpoint, config, holds_base=source.is_path or names_itself)

    @property
    def base(self) -> Source:
        if self.holds_base:
            return self.checkpoint.source
        if not (name := self._config.get("base_model_name_or_path")):
            raise ModelLoadError(
                f"adapter_config.json of {self.checkpoint.source.name} has no base_model_name_or_path."
            )
        revision = f"@{self._config['revision']}" if self._config.get("revision") else ""
        return Source.of(f"{name}{revision}", trusted=self.checkpoint.source.is_path)

    def tokenizer(self, remote_code: bool) -> Any:
        """Its own, if it has one."""
        if self._tokenizer is None and self.checkpoint.read_json("tokenizer_config.json"):
            self._tokenizer = _tokenizer_in(self.checkpoint, remote_code)
        return self._tokenizer

    def vocabulary_size(self, rows: int, remote_code: bool) -> int:
        """How many embeddings its tokenizer needs, where the base has `rows`."""
        if (own := self.tokenizer(remote_code)) is None or len(own) <= rows:
            return rows
        # A base's own tokenizer can have a token more than its embeddings, as Gemma 3 1B's has.
        of_base = _tokenizer_in(Checkpoint(self.base, remote_code), remote_code).get_added_vocab()
        return len(own) if own.get_added_vocab().keys() - of_base.keys() else rows

    def require_layers_only(self) -> None:
        if self._config.get("num_virtual_tokens") or self._config.get("alora_invocation_tokens"):
            raise ModelLoadError(
                f"{self.checkpoint.source.name} adds to the prompt or waits for tokens in it, which only peft itself "
                "can do."
            )
        if (task := self._config.get("task_type")) in ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"):
            raise ModelLoadError(f"{self.checkpoint.source.name} was trained for {task}, and not to write text.")

    @property
    def unusual_option(self) -> str | None:
        """One that makes it more than low-rank updates."""
        for name, value in self._config.items():
            if value and name not in UNDERSTOOD and value not in PLAIN_VALUES.get(name, ()):
                return f"{name} = {value!r}"
        return None

    def read(self, loading: Loading) -> tuple[dict[str, LowRank], dict[str, torch.Tensor]]:
        """The updates by module, and any other tensors. Both are named as in a `TensorSource`."""
        folder = self.checkpoint.fetch_weights(loading)
        tensors: dict[str, torch.Tensor] = {}
        for file in (folder / name for name in self.checkpoint.weight_files if name.startswith("adapter_model.")):
            tensors |= load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        updates = {}
        for found in filter(None, [HALF.fullmatch(key) for key in tensors]):
            if (second := found[0].replace(".lora_A.", ".lora_B.")) in tensors:
                update = self._update(found[1], tensors.pop(found[0]), tensors.pop(second))
                updates[AROUND_THE_DECODER.sub("", found[1])] = update
        others = {AROUND_THE_DECODER.sub("", key).replace(".base_layer.", "."): each for key, each in tensors.items()}
        return updates, others

    def _update(self, module: str, a: torch.Tensor, b: torch.Tensor) -> LowRank:
        config = self._config
        rank = _for_module(module, config.get("rank_pattern"), config.get("r", 8))
        alpha = _for_module(module, config.get("alpha_pattern"), config.get("lora_alpha", 8))
        if not len(a) == b.shape[1] == rank:
            raise ModelLoadError(
                f"{self.checkpoint.source.name} could not be loaded: adapter_config.json gives {module} the rank "
                f"{rank}, but its weights have {len(a)}."
            )
        return LowRank(a, b, alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))


def _tokenizer_in(checkpoint: Checkpoint, remote_code: bool) -> Any:
    with hardware.building:
        return transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=remote_code)


def _for_module(module: str, patterns: Mapping[str, float] | None, usual: float) -> float:
    """The value of the first pattern that matches the last parts of a module's name."""
    matching = (value for pattern, value in (patterns or {}).items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
    return next(matching, usual)
