"""The matrices that a description uses, in the order in which a step reads them."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from triptych.engine.families.description import (
    Attention,
    Block,
    Convolution,
    Decoder,
    DeltaRule,
    Dense,
    Experts,
    LayerInput,
    Norm,
)

EMBEDDINGS = "embed_tokens"
# A "control" has few outputs that each steer much, such as a router's. A "table" is only looked up in.
Role = Literal["query", "key", "value", "mixer_input", "mixer_output", "up", "down", "control", "head", "table"]


@dataclass(frozen=True)
class MatrixUse:
    name: str
    role: Role
    norm: Norm | None = None  # that its input has just been through
    transposed: bool = False
    layer: int = 0


def head_of(names: Container[str]) -> str:
    return "lm_head" if "lm_head.weight" in names else EMBEDDINGS


def inventory(decoder: Decoder, names: Container[str]) -> list[MatrixUse]:
    uses, extra = [], decoder.layer_embeddings
    if extra:
        uses += [MatrixUse(f"{extra.table}.weight", "table"), MatrixUse(f"{extra.projection}.weight", "mixer_input")]
    for index, layer in enumerate(decoder.layers):
        uses += [replace(use, layer=index) for block in layer.blocks for use in _uses_of(block, None)]
    uses += [MatrixUse(f"{head_of(names)}.weight", "head", decoder.norm), MatrixUse(f"{EMBEDDINGS}.weight", "table")]
    first_uses: dict[str, MatrixUse] = {}
    for use in uses:
        first_uses.setdefault(use.name, use)
    return list(first_uses.values())


def linear_shapes(decoder: Decoder, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """By module, as an adapter names them."""
    uses = [use for use in inventory(decoder, shapes) if use.role != "table" and use.name.endswith(".weight")]
    return {"lm_head" if use.role == "head" else use.name.removesuffix(".weight"): shapes[use.name] for use in uses}


def _uses_of(block: Block, outer_norm: Norm | None) -> Iterator[MatrixUse]:
    norm = block.norm or outer_norm

    def linear(module: str, role: Role, normed: bool = True) -> MatrixUse:
        return MatrixUse(f"{module}.weight", role, norm if normed else None)

    match body := block.body:
        case tuple():
            for inner in body:
                yield from _uses_of(inner, norm)
        case Attention():
            roles: tuple[Role, ...] = ("query", "key", "value") if len(body.qkv) > 1 else ("mixer_input",)
            yield from map(linear, body.qkv, roles)
            yield linear(body.output, "mixer_output", normed=False)
        case Convolution():
            yield from (linear(body.input, "mixer_input"), linear(body.output, "mixer_output", normed=False))
        case DeltaRule():
            delta_roles: tuple[Role, ...] = ("mixer_input", "control", "control", "mixer_input")
            yield from map(linear, body.inputs, delta_roles)
            yield linear(body.output, "mixer_output", normed=False)
        case Dense():
            yield from (linear(module, "up") for module in body.gate_up)
            yield from [linear(body.output_gate, "control")] if body.output_gate else []
            yield linear(body.down, "down", normed=False)
        case LayerInput():
            yield from (linear(body.gate, "up"), linear(body.down, "down", normed=False))
        case Experts():
            yield linear(body.router, "control")
            yield MatrixUse(body.gate_up, "up", body.norm or norm, body.interleaved)
            yield MatrixUse(body.down, "down", None, body.interleaved)
