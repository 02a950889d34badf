"""What decides the answers of a model in memory, besides the values of its weights. Imports no torch."""

import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from types import FunctionType, MethodType
from typing import Any

# Their layers take batches and cached prefixes, and keep nothing from one call for the next.
LIBRARIES = {
    *("torch", "transformers", "transformers_modules", "peft", "accelerate", "bitsandbytes", "torchao", "timm"),
    *("builtins", "kernels"),
}
MODES = ("training", "gradient_checkpointing", "_kernels_mode")  # none has a say once a model is in eval mode
TOKENIZER_SETTINGS = ("chat_template", "special_tokens_map", "add_bos_token", "add_eos_token", "model_max_length")
TABLES = {dict, OrderedDict, set}
DEEPEST = 5


def is_instrumented(model: Any) -> bool:
    """Whether its forward pass runs its owner's code: a hook, a patched method or a layer of their own."""
    from torch.nn.modules import module as registry

    if registry._global_forward_hooks or registry._global_forward_pre_hooks:
        return True
    return any(_package_of(code) not in LIBRARIES for module in model.modules() for code in _code_in(module))


def runs_own_code(model: Any) -> bool:
    """`is_instrumented`, for a model that peft may have wrapped."""
    return is_instrumented(model.get_base_model() if hasattr(model, "get_base_model") else model)


def version_of(model: Any, tokenizer: Any) -> Hashable:
    """Any change to layers, hooks, adapters, configs or the tokenizer gives another one. Training does not."""
    configs: dict[int, Hashable] = {}  # every layer may refer to the same one
    if runs_own_code(model):
        # It is run itself, so only what was read from it or checked at the start can go stale.
        switches = repr([vars(model).get(name) for name in ("active_adapter", "_adapters_disabled")])
        layers: tuple[Any, ...] = switches, *((each.device, each.dtype) for each in model.parameters())
    else:
        layers = tuple((type(module), _state_of(vars(module), configs)) for module in model.modules())
    text = getattr(tokenizer, "tokenizer", tokenizer)
    others = [
        *(getattr(model, name, None) for name in ("config", "generation_config")),
        *(getattr(text, name, None) for name in TOKENIZER_SETTINGS),
        len(getattr(text, "added_tokens_decoder", ())),
        *(getattr(tokenizer, name, None) for name in ("chat_template", "image_processor")),
    ]
    return hash((layers, _state_of(others, configs)))


def _code_in(module: Any) -> Iterator[Any]:
    yield type(module).forward
    yield from filter(callable, vars(module).values())
    for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values()):
        # torch's own hooks, for pruning and weight norm, rewrite their module at every call.
        yield None if _package_of(hook) == "torch" else hook


def _package_of(code: Any) -> str | None:
    while isinstance(code, functools.partial | MethodType):
        code = code.func if isinstance(code, functools.partial) else code.__func__
    if code is None:
        return None
    # functools.wraps gives a wrapper the __module__ of what it wraps.
    name = code.__globals__.get("__name__") if isinstance(code, FunctionType) else getattr(code, "__module__", None)
    return (name or type(code).__module__).partition(".")[0]


def _state_of(value: Any, configs: dict[int, Hashable], depth: int = DEEPEST) -> Hashable:
    """Plain data by value, and anything else by identity."""
    if value is None or isinstance(value, str | int | float):
        return repr(value)  # hash(-1) == hash(-2)
    if isinstance(value, dict) and depth:
        # Every request walks every layer, most of whose attributes are torch's empty tables of hooks.
        items = [(key, each) for key, each in list(value.items()) if type(each) not in TABLES or each]
        return tuple((key, _state_of(each, configs, depth - 1)) for key, each in items if key not in MODES)
    if isinstance(value, list | tuple | set) and depth:
        return tuple(_state_of(each, configs, depth - 1) for each in value)
    if hasattr(type(value), "is_leaf"):  # a tensor
        return id(value), value.device, value.dtype, value.shape
    if hasattr(type(value), "to_dict") and hasattr(value, "__dict__"):  # a config
        if id(value) not in configs:
            configs[id(value)] = None  # it may refer to itself
            configs[id(value)] = hash(_state_of(vars(value), configs))
        return configs[id(value)]
    return id(value)
