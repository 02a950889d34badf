"""Embedding and reranking models, as sentence-transformers runs them."""

from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize

from triptych.errors import InvalidRequestError
from triptych.models import hardware, weights
from triptych.models.hub import Checkpoint, Loading
from triptych.models.kinds import kind_in
from triptych.models.prequantized import require_loadable


def load_embedder(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, remote_code: bool, loading: Loading
) -> SentenceTransformer:
    name, config = checkpoint.source.name, checkpoint.read_json("config.json") or {}
    if kind_in(checkpoint.folder) == "reranking":
        message = f"{name} is a cross-encoder: it scores pairs of texts, and has no vectors. Use it to rerank."
        raise InvalidRequestError(message, param="model")
    is_bare = checkpoint.read_json("modules.json") is None
    if is_bare and (config.get("is_encoder_decoder") or "vocab_size" not in config):
        raise InvalidRequestError(f"{name} is not a text embedding model.", param="model")
    model = _load(SentenceTransformer, checkpoint, device, dtype, remote_code, loading)
    return model.append(Normalize()) if is_bare else model  # OpenAI's clients expect unit vectors


def load_reranker(
    checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, remote_code: bool, loading: Loading
) -> CrossEncoder:
    if kind_in(checkpoint.folder) != "reranking":  # it would be given a head of random weights
        message = f"{checkpoint.source.name} is not a reranking model: that is a cross-encoder with one score."
        raise InvalidRequestError(message, param="model")
    return _load(CrossEncoder, checkpoint, device, dtype, remote_code, loading)


def _load(
    kind: Any, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, remote_code: bool, loading: Loading
) -> Any:
    require_loadable(checkpoint, remote_code=remote_code)
    loading.admit(weights.served_bytes(checkpoint, dtype))
    folder = checkpoint.fetch_weights(loading)
    with hardware.building:
        options = {"trust_remote_code": remote_code, "local_files_only": True, "model_kwargs": {"dtype": dtype}}
        return kind(str(folder), device=str(device), **options).eval()
