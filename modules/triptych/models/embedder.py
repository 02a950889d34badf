"""An embedding model, pooled as its sentence-transformers files say."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import nn

from triptych.errors import InvalidRequestError, ModelLoadError
from triptych.models import hardware, weights
from triptych.models.hub import Checkpoint, Loading, Source
from triptych.settings import Settings

Pooling = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # states [rows, tokens, width], mask [rows, tokens, 1]


def _weighted_mean(states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (states * weight).sum(1) / weight.sum(1)


# Each has two spellings: a flag in older files, and a value of "pooling_mode" in newer ones.
POOLINGS: dict[tuple[str, str], Pooling] = {
    ("cls_token", "cls"): lambda states, _: states[:, 0],
    ("max_tokens", "max"): lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    ("mean_tokens", "mean"): _weighted_mean,
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    ("weightedmean_tokens", "weightedmean"): lambda states, mask: _weighted_mean(states, mask.cumsum(1) * mask),
    ("lasttoken", "lasttoken"): lambda states, mask: states[range(len(states)), mask.sum((1, 2)).long() - 1],
}


class Embedder:
    def __init__(
        self, source: Source, settings: Settings, device: torch.device, remote_code: bool, loading: Loading
    ) -> None:
        checkpoint = Checkpoint(source, remote_code)
        dtype = torch.float32 if device.type == "cpu" else hardware.choose_dtype(settings.dtype, device)
        loading.admit(weights.served_bytes(checkpoint, dtype))
        with hardware.building:
            auto_class = transformers.AutoModel
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                checkpoint.folder, trust_remote_code=remote_code
            )
        self._model = weights.build(auto_class, checkpoint, loading, device, dtype, trust_remote_code=remote_code).to(
            dtype
        )
        config = self._model.config
        if config.is_encoder_decoder or not hasattr(config, "vocab_size"):
            raise InvalidRequestError(f"{source.name} is not a text embedding model.", param="model")
        self.vocabulary_size: int = config.vocab_size
        self.context_length = min(self.tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
        self._poolings: list[Pooling] = [_weighted_mean]
        self._head: list[Callable[[torch.Tensor], torch.Tensor]] = []
        for module in checkpoint.read_json("modules.json") or [{"type": "Normalize", "path": ""}]:
            self._add_module(checkpoint, module["type"].rpartition(".")[2], module["path"])
        self.dimensions = self.embed([self.tokenizer.encode("a")]).shape[1]

    @torch.inference_mode()
    def embed(self, inputs: list[list[int]]) -> torch.Tensor:
        def padded(rows: Any, value: int) -> torch.Tensor:
            tensors = [torch.tensor(row) for row in rows]
            return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value).to(self._model.device)

        mask = padded(([1] * len(ids) for ids in inputs), 0)
        output = self._model(input_ids=padded(inputs, self.tokenizer.pad_token_id or 0), attention_mask=mask)
        vectors = torch.cat([pool(output[0].float(), mask[..., None].float()) for pool in self._poolings], dim=1).cpu()
        for layer in self._head:
            vectors = layer(vectors)
        return vectors

    def _add_module(self, checkpoint: Checkpoint, kind: str, path: str) -> None:
        config = (path and checkpoint.read_json(f"{path}/config.json")) or {}
        if kind == "Pooling":
            named = config.get("pooling_mode") or []
            named = [named] if isinstance(named, str) else named
            chosen = [
                pool for (flag, name), pool in POOLINGS.items() if config.get(f"pooling_mode_{flag}") or name in named
            ]
            self._poolings = chosen or self._poolings
        elif kind == "Dense":
            stored = load_file(checkpoint.folder / path / "model.safetensors")
            weight, bias = stored["linear.weight"].float(), stored.get("linear.bias", torch.zeros(1)).float()
            activation = getattr(nn, config.get("activation_function", "Tanh").rpartition(".")[2])()
            self._head.append(lambda vectors: activation(vectors @ weight.T + bias))
        elif kind == "Normalize":
            self._head.append(nn.functional.normalize)
        elif kind != "Transformer":
            raise ModelLoadError(f"{checkpoint.source.name} has a {kind} module, which is not implemented.")
