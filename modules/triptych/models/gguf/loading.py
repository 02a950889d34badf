"""Opens a GGUF model: its files, what the settings mean for it, and the memory that it will take."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from transformers import AutoModelForCausalLM, GenerationConfig, PreTrainedModel, PreTrainedTokenizerFast

from triptych.errors import ModelLoadError, QuantizationError
from triptych.models import hardware
from triptych.models.gguf import naming, quants
from triptych.models.gguf.architectures import read_config
from triptych.models.gguf.checkpoint import GgufCheckpoint
from triptych.models.gguf.header import GgufError, read_parts
from triptych.models.gguf.tokenizer import end_tokens, read_tokenizer
from triptych.models.hub import Loading
from triptych.models.names import Source
from triptych.models.tensors.gguf_files import GgufSource
from triptych.models.tensors.skeleton import build_skeleton, fill
from triptych.models.tensors.source import TensorSource, decoder_prefix
from triptych.models.tensors.stored_model import StoredModel
from triptych.models.weights import BYTES_A_WEIGHT, Outline
from triptych.settings import Settings

# A file keeps its more sensitive matrices in wider types than the one that it is named after, and those grow less.
SHARE_OF_GROWTH = 0.85


def open_gguf(
    source: Source, settings: Settings, loading: Loading, admit: Callable[[Outline], None]
) -> tuple[StoredModel, PreTrainedTokenizerFast, GenerationConfig]:
    checkpoint, device = GgufCheckpoint(source), hardware.choose_device(settings.device)
    dtype, named_type = hardware.choose_dtype(settings.dtype, device), _type_in(checkpoint.weight_files[0])
    as_floats = settings.dtype != "auto" or not hardware.runs_quantized(device) or bool(settings.attn_implementation)
    on_hub = not source.is_path and not all(path.exists() for path in checkpoint.paths)
    _refuse_settings(source, settings, device, on_hub and named_type not in (None, *quants.FLOATS))
    if on_hub:
        expected = functools.partial(_expected_bytes, dtype=dtype, as_floats=as_floats, setting=settings.quantization)
        others = {
            f"{source.repository}:{tag}": expected(size, _type_in(tag)) for tag, size in checkpoint.others.items()
        }
        loading.admit(expected(checkpoint.weight_bytes, named_type), others)
    checkpoint.fetch_weights(loading)

    with _naming_faults(source), hardware.building:
        file = read_parts(checkpoint.paths)
        config = read_config(file)
        model_class = AutoModelForCausalLM._model_mapping[type(config)]
        tensors = GgufSource(file, skeleton := build_skeleton(model_class, config), as_floats)
        tokenizer = read_tokenizer(file)
        if len(tokenizer) > config.vocab_size:
            raise GgufError(f"has {len(tokenizer)} tokens, but embeddings for only {config.vocab_size}")
        generation_config = GenerationConfig(eos_token_id=end_tokens(file, tokenizer), do_sample=True, **file.sampling)
    is_quantized = not tensors.types <= quants.FLOATS.keys()
    _refuse_settings(source, settings, device, is_quantized)
    attention = settings.attn_implementation
    admit(Outline(skeleton, device, dtype, settings.quantization, bool(attention), tensors.format_of, not is_quantized))

    def load_whole() -> PreTrainedModel:
        model = build_skeleton(model_class, config, **({"attn_implementation": attention} if attention else {}))
        return _filled(model, tensors, device, hardware.choose_dtype(settings.dtype, device, config.model_type))

    return StoredModel(model_class, config, device, dtype, lambda: tensors, load_whole), tokenizer, generation_config


def _refuse_settings(source: Source, settings: Settings, device: torch.device, is_quantized: bool) -> None:
    flag = f"--quantization {settings.quantization}"
    if settings.device_map:
        raise ModelLoadError(f"--device-map cannot place {source.name}, which is GGUF. Name the original model.")
    if settings.quantization != "none" and is_quantized:
        raise QuantizationError(f"{source.name} is quantized already, so {flag} cannot apply. Use --quantization none.")
    if settings.quantization.startswith("bnb") or (
        settings.quantization != "none" and not hardware.runs_quantized(device)
    ):
        raise QuantizationError(f"{flag} cannot apply to {source.name}, which is GGUF, on {device.type}.")


def _type_in(name: str) -> GGMLQuantizationType | None:
    """The one that most of a file is in, if its name tells."""
    tag = naming.tag_of(name).removeprefix("UD-")
    exact = [kind for kind in GGMLQuantizationType if tag.startswith(kind.name)]
    alike = [kind for kind in GGMLQuantizationType if kind.name == f"{tag[:3]}_S"]  # IQ2_M and IQ3_M are mixtures
    return max(exact or alike, key=lambda kind: len(kind.name), default=None)


def _expected_bytes(
    size: int, kind: GGMLQuantizationType | None, dtype: torch.dtype, as_floats: bool, setting: str
) -> int:
    """Before there is a header to read."""
    if kind is None:
        return size
    weights, nbytes = GGML_QUANT_SIZES[kind]
    if not (stored := quants.served_format(kind)):
        return int(size / nbytes * BYTES_A_WEIGHT.get(setting, dtype.itemsize))
    served = dtype.itemsize if as_floats else stored.bits_a_weight / 8
    return int(size * (1 + (served * weights / nbytes - 1) * SHARE_OF_GROWTH))


def _filled(model: PreTrainedModel, tensors: TensorSource, device: torch.device, dtype: torch.dtype) -> PreTrainedModel:
    computes_in = torch.float32 if device.type == "cpu" and dtype == torch.float16 else dtype

    def dtype_for(name: str) -> torch.dtype | None:
        return None if name not in tensors.shapes else dtype if len(tensors.shapes[name]) > 1 else computes_in

    fill(model, tensors, device, decoder_prefix(model), dtype_for)
    model.tie_weights()
    model.config.dtype = computes_in
    return model


@contextmanager
def _naming_faults(source: Source) -> Iterator[None]:
    try:
        yield
    except GgufError as error:
        raise ModelLoadError(f"{source.name} could not be loaded: it {error}.") from None
