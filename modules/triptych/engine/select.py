"""Chooses the fastest runner that computes a model correctly."""

import logging
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from triptych.engine.agreement import agrees, probe_tokens, read
from triptych.engine.families.decoder import Decoder, UnsupportedError
from triptych.engine.runner import Runner
from triptych.engine.stock.runner import StockRunner
from triptych.errors import ModelLoadError
from triptych.models.packed_linear import prepare_for_cpu

logger = logging.getLogger(__name__)


def select_runner(
    model: PreTrainedModel, cpu_weights: torch.dtype = torch.float16, cache_bytes: int = 1 << 30, stock_for: str = ""
) -> Runner:
    """Take over `model`. On the CPU its matrices are stored as `cpu_weights`; on a GPU `cache_bytes` are set aside.

    `stock_for` names a setting that only the stock runner can honour.
    """
    on_cpu = model.device.type == "cpu"
    try:
        if stock_for:
            raise UnsupportedError(f"{stock_for} is set")
        return _fused_runner(model, cpu_weights, cache_bytes)
    except UnsupportedError as error:
        reason = str(error)
    except Exception as error:
        logger.warning("The fused runner could not start.", exc_info=True)
        reason = f"it failed to start ({type(error).__name__}: {error})"
    if on_cpu and cpu_weights == torch.int8:
        raise ModelLoadError(f"int8 needs the fused runner, but {reason}. Use --quantization none.")
    logger.info("Not using the fused runner: %s.", reason)
    if on_cpu and cpu_weights != torch.bfloat16 and not getattr(model, "is_quantized", False):
        prepare_for_cpu(model, pack=cpu_weights == torch.float16)
    return StockRunner(model)


def _fused_runner(model: PreTrainedModel, cpu_weights: torch.dtype, cache_bytes: int) -> Runner:
    decoder = Decoder(model)
    runner: Runner
    if model.device.type != "cpu":
        from triptych.engine.gpu.runner import GraphRunner

        runner = GraphRunner(decoder, cache_bytes)
        _check(runner, model, model.dtype)
        return runner

    from triptych.engine.cpu.runner import CpuRunner

    runner = CpuRunner(decoder, cpu_weights, torch.get_num_threads())
    _check(runner, model, cpu_weights)
    decoder.release_weights()
    prepare_for_cpu(model, pack=cpu_weights != torch.float32)
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()  # any view left would keep the whole checkpoint mapped
    return runner


class _Float32Products(TorchFunctionMode):
    """Widens each matrix as it is used: a float32 reference with no float32 copy of the model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear:
            args = [None if tensor is None else tensor.float() for tensor in args]
        return func(*args, **kwargs or {})


@torch.inference_mode()
def _check(runner: Runner, model: PreTrainedModel, precision: torch.dtype) -> None:
    """Compare a prefill and a decode step with the model's own forward pass."""
    try:
        tokens = probe_tokens(model)
        embeddings = model.get_input_embeddings()(torch.tensor(tokens[None], device=model.device)).float()
        with _Float32Products():
            expected = model(inputs_embeds=embeddings, use_cache=False).logits[0]
        state = runner.new_state()
        logits = torch.cat([read(runner, [(state, tokens[:-1])]), read(runner, [(state, tokens[-1:])])])
        # The first position is the attention sink, whose huge activations magnify any rounding.
        if not agrees(logits[1:], expected[1:], precision):
            raise UnsupportedError("its logits differ from those of the model's own forward pass")
    except Exception:
        runner.close()
        raise
