"""Writes tiny models as GGUF, in llama.cpp's layouts. tests/heavy/test_converter.py uses its real converter."""

import re

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from tokenizers.pre_tokenizers import ByteLevel
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from tests.support import tiny
from tests.support.checkpoints import Waiter
from triptych.engine.agreement import read, relative_errors
from triptych.models import language_model
from triptych.models.names import Source
from triptych.settings import read_settings

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "granitemoehybrid": "granitehybrid",
    "gemma3_text": "gemma3",
    "gpt_oss": "gpt-oss",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
}
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"
VOCABULARY = 259
GEMMA3_ROPE = {"full_attention": {"rope_type": "linear", "factor": 8.0}, "sliding_attention": {"rope_type": "default"}}
# Changes to the tiny families, where GGUF has no place for a value and real models all agree on it.
AS_IN_GGUF = {
    "sliding-and-full": {
        "num_hidden_layers": 7,
        "layer_types": None,
        "query_pre_attn_scalar": 16,
        "rope_parameters": GEMMA3_ROPE,
    },
    "qwen3-experts": {"norm_topk_prob": True, "mlp_only_layers": []},
    "gpt-oss": {"swiglu_limit": 7.0, "rope_parameters": tiny.YARN | {"truncate": False}},
    "ministral3": {"rope_parameters": tiny.YARN | {"llama_4_scaling_beta": 0.5, "mscale": 1.0, "mscale_all_dim": 1.0}},
}


def byte_tokenizer(size):
    tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *sorted(ByteLevel.alphabet())][:size]
    values = {"model": "gpt2", "pre": "gpt-2", "tokens": tokens, "token_type": [3] * 3 + [1] * (len(tokens) - 3)}
    return {f"tokenizer.ggml.{key}": value for key, value in (values | {"eos_token_id": 0}).items()}


def write(path, architecture, metadata, tensors, **options):
    """A tensor is an array, or its bytes and their type. A value of None is left out."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert(model, kind=Type.F32):
    """The architecture, metadata and tensors for `write`, with matrices in that type."""
    config = model.config
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    key = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    table = gguf.get_tensor_name_map(key, config.num_hidden_layers)
    values, tensors = _values(config)
    for name, tensor in model.state_dict().items():
        if not (name == "lm_head.weight" and config.tie_word_embeddings):
            for own, data in _laid_out(name, tensor, config):
                stored = table.get_name(own, (".weight", ".bias"))
                is_matrix = data.ndim > 1 and not re.search("conv|bias|gate_inp|ssm_[adn]", stored)
                tensors[stored] = (gguf.quantize(data.numpy(), kind), kind) if is_matrix else data.numpy()
    metadata = {f"{architecture}.{key}": value for key, value in values.items()}
    return architecture, metadata | byte_tokenizer(config.vocab_size) | {"tokenizer.chat_template": TEMPLATE}, tensors


def opened(name, **settings):
    settings = read_settings(device="cpu", **settings)
    return language_model.load(Source.of(str(name), trusted=True), settings, False, Waiter(), lambda _: None)


@torch.inference_mode()
def errors_against(model, runner):
    """Past every tiny window and change of rotary scale."""
    text = np.array(tiny.words(100, 0))
    logits = read(runner, [(runner.cache.new_state(len(text) > runner.rope_switch), text)])
    runner.close()
    return relative_errors(logits, model(torch.tensor(text)[None]).logits[0])


def random_blocks(kind, shape, seed=0):
    """Bytes that decode to weights of a usual size, for types too that the gguf package cannot write."""
    weights, nbytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(seed).integers(0, 256, (4000, nbytes), np.uint8)
    with np.errstate(all="ignore"):
        sizes = np.abs(gguf.dequantize(blocks, kind)).max(-1)
    usable = blocks[(sizes > 0.1) & (sizes < 1)]
    chosen = np.random.default_rng(seed).integers(len(usable), size=np.prod(shape) // weights)
    return usable[chosen].reshape(*shape[:-1], -1)


def _values(config):
    def given(name):
        return getattr(config, name, None)

    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    head_dim = given("head_dim") or config.hidden_size // config.num_attention_heads
    turned, tensors = int(head_dim * rope.get("partial_rotary_factor", 1)), {}
    values = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": head_dim,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.sliding_window": given("sliding_window"),
        "attention.rope_pattern": given("no_rope_layers"),
        "attention.scale": given("attention_multiplier"),
        "embedding_scale": given("embedding_multiplier"),
        "residual_scale": given("residual_multiplier"),
        "logit_scale": given("logits_scaling"),
        "expert_count": given("num_experts") or given("num_local_experts"),
        "expert_used_count": given("num_experts_per_tok"),
        "rope.freq_base": rope["rope_theta"],
        "rope.dimension_count": turned,
        "rope.scaling.original_context_length": rope.get("original_max_position_embeddings"),
    }
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, turned, 2) / turned)
        tensors["rope_freqs.weight"] = (plain / ROPE_INIT_FUNCTIONS["llama3"](config)[0]).numpy()
    elif rope["rope_type"] == "longrope":
        values["rope.scaling.attn_factor"] = ROPE_INIT_FUNCTIONS["longrope"](config)[1]
        tensors = {f"rope_factors_{each}.weight": np.float32(rope[f"{each}_factor"]) for each in ("short", "long")}
    elif rope["rope_type"] != "default":
        values |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if heads := given("linear_num_value_heads"):
        values |= {
            "full_attention_interval": config.layer_types.index("full_attention") + 1,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": config.linear_conv_kernel_dim,
            "ssm.group_count": config.linear_num_key_heads,
            "ssm.state_size": config.linear_key_head_dim,
            "ssm.time_step_rank": heads,
            "ssm.inner_size": heads * config.linear_value_head_dim,
        }
    if heads := given("mamba_n_heads"):
        kv_heads = [config.num_key_value_heads * (kind == "full_attention") for kind in config.layer_types]
        values |= {
            "attention.head_count_kv": kv_heads,
            "rope.scaling.finetuned": config.position_embedding_type == "rope",
            "ssm.conv_kernel": config.mamba_d_conv,
            "ssm.group_count": config.mamba_n_groups,
            "ssm.state_size": config.mamba_d_state,
            "ssm.time_step_rank": heads,
            "ssm.inner_size": heads * config.mamba_d_head,
        }
    return values, tensors


def _laid_out(name, tensor, config):
    family = config.model_type
    turns_pairs = family in ("llama", "mistral", "mixtral", "smollm3") or family.startswith("granite")
    name = name.replace("block_sparse_moe.experts", "mlp.experts").replace("block_sparse_moe.router", "mlp.gate")
    if turns_pairs and (found := re.search(r"\.([qk])_proj", name)):
        heads = config.num_attention_heads if found[1] == "q" else config.num_key_value_heads
        tensor = tensor.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
    elif ".linear_attn." in name:
        name, tensor = name.replace("dt_bias", "dt_proj.bias"), _tiled(name, tensor.squeeze(), config)
    elif ".mamba." in name:
        name, tensor = name.replace("dt_bias", "dt_proj.bias"), -tensor.exp() if "A_log" in name else tensor.squeeze()
        if name.endswith(("A_log", ".D", "norm.weight")):
            tensor = tensor.view(config.mamba_n_groups if "norm" in name else len(tensor), -1)
    elif found := re.fullmatch(r"(.*)\.shared_mlp\.(input|output)_linear\.weight", name):
        module = f"{found[1]}.mlp.shared_expert" if config.num_local_experts else f"{found[1]}.mlp"
        kinds = ("gate", "up") if found[2] == "input" else ("down",)
        return zip([f"{module}.{kind}_proj.weight" for kind in kinds], tensor.chunk(len(kinds)), strict=True)
    elif family in ("gemma3_text", "qwen3_5_text") and name.endswith("norm.weight"):
        tensor = tensor + 1
    elif found := re.fullmatch(r"(.*experts)\.(gate_up|down)_proj(_bias)?", name):
        tensor, kinds = tensor.mT if family == "gpt_oss" and not found[3] else tensor, found[2].split("_")
        parts = [tensor[:, at :: len(kinds)] for at in (0, 1)] if family == "gpt_oss" else tensor.chunk(len(kinds), 1)
        suffix = "bias" if found[3] else "weight"
        return [(f"{found[1]}.{kind}_proj.{suffix}", part) for kind, part in zip(kinds, parts, strict=False)]
    return [(f"{name}.weight" if name.endswith("sinks") else name, tensor)]


def _tiled(name, tensor, config):
    if ".norm." in name:
        return tensor
    heads, size = config.linear_num_value_heads, config.linear_value_head_dim
    rows = tensor.T if "out_proj" in name else -tensor.exp() if "A_log" in name else tensor
    count = heads if len(rows) == heads else heads * size
    values = rows[-count:].unflatten(0, (config.linear_num_key_heads, -1, count // heads)).transpose(0, 1)
    rows = torch.cat([rows[:-count], values.flatten(0, 2)])
    return rows.T if "out_proj" in name else rows
