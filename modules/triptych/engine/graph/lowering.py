"""The one walk over a decoder's layers and blocks, which turns them into operations."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

from triptych.engine.families.description import (
    Attention,
    Block,
    Convolution,
    Decoder,
    DeltaRule,
    Dense,
    Experts,
    LayerInput,
    Mamba2,
)
from triptych.engine.graph import ops
from triptych.engine.graph.ops import Graph, Op, Role, Target

EMBEDDINGS = "embed_tokens"
STREAM = "residual stream"
LAYER_INPUTS = "layer inputs"


def head_of(names: Container[str]) -> str:
    return "lm_head" if "lm_head.weight" in names else EMBEDDINGS


def lower(decoder: Decoder, names: Container[str]) -> Graph:
    """`names` are those of the source's tensors."""
    steps = [*_embed(decoder), *_layers(decoder), ops.RmsNorm(STREAM, decoder.norm, Target("normed"))]
    steps.append(ops.Logits("normed", head_of(names), decoder.logit_scale, decoder.logit_cap))
    return Graph(
        tuple(steps), decoder.hidden, decoder.vocabulary, decoder.epsilon, decoder.query_growth, decoder.longest_span
    )


def _embed(decoder: Decoder) -> Iterator[Op]:
    yield ops.LookUp(EMBEDDINGS, STREAM, decoder.embedding_scale)
    if extra := decoder.layer_embeddings:
        evenly = 0.5**0.5
        yield ops.LookUp(extra.table, LAYER_INPUTS, extra.table_scale * evenly, extra.media_token)
        yield _linear(STREAM, extra.projection, "mixer_input", Target("projected", scale=extra.projection_scale))
        yield ops.RmsNorm("projected", extra.norm, Target(LAYER_INPUTS, accumulate=True, scale=evenly))


def _layers(decoder: Decoder) -> Iterator[Op]:
    residual, count = Target(STREAM, accumulate=True, scale=decoder.residual_scale), len(decoder.layers)
    for index, layer in enumerate(decoder.layers):
        is_last, adds_media = index == count - 1, index < decoder.media_layers
        needs_all_rows = adds_media or layer.extra  # both read inputs that were made for every row
        yield from _block(layer.mixer, STREAM, residual, index)
        if is_last and not needs_all_rows:
            yield ops.SelectRows(STREAM)
        yield from _block(layer.feed_forward, STREAM, residual, index)
        if layer.extra:
            yield ops.Slice(LAYER_INPUTS, "layer input", index, index + 1, count)
            yield from _block(layer.extra, STREAM, residual, index)
        if adds_media:
            yield ops.AddMedia(STREAM, index + 1)
        if layer.scale:
            yield ops.Scale(STREAM, layer.scale)
        if is_last and needs_all_rows:
            yield ops.SelectRows(STREAM)
        yield ops.LayerOutput(STREAM, index)


def _block(block: Block, source: str, to: Target, layer: int, nesting: str = "") -> Iterator[Op]:
    """`nesting` keeps an inner block's buffers apart from those of the blocks around it."""
    if block.norm:
        yield ops.RmsNorm(source, block.norm, Target(f"{nesting}normed"))
        source = f"{nesting}normed"
    result = Target(f"{nesting}result") if block.post_norm else to
    match body := block.body:
        case tuple():
            for index, inner in enumerate(body):
                summed = replace(result, accumulate=result.accumulate or index > 0)
                yield from _block(inner, source, summed, layer, f"inner {nesting}")
        case Attention():
            yield from _attention(body, source, result, layer)
        case Convolution():
            yield from _convolution(body, source, result, layer)
        case DeltaRule():
            yield from _delta_rule(body, source, result, layer)
        case Mamba2():
            yield from _mamba(body, source, result, layer)
        case Dense():
            yield from _dense(body, source, result)
        case LayerInput():
            yield _linear(source, body.gate, "up", Target("gates"))
            yield ops.Activate("gates", "layer input", "activated", body.activation)
            yield _linear("activated", body.down, "down", result)
        case Experts():
            yield from _experts(body, source, result)
    if block.post_norm:
        yield ops.RmsNorm(result.buffer, block.post_norm, to)


def _attention(part: Attention, source: str, to: Target, layer: int) -> Iterator[Op]:
    inputs: tuple[str, ...] = ("queries", "keys", "values")
    if part.keys_from is not None:
        inputs = inputs[:1]
        yield _linear(source, part.qkv[0], "mixer_input", Target("queries"))
    elif len(part.qkv) == 1:
        shares = {"queries": part.heads, "keys": part.kv_heads, "values": part.kv_heads}
        yield from _split_linear(source, part.qkv[0], "mixer_input", shares)
    else:
        yield _linears(source, part.qkv, ("query", "key", "value"), inputs)
    yield ops.Attend(inputs, "mixed", layer, part)
    yield _linear("mixed", part.output, "mixer_output", to)


def _convolution(part: Convolution, source: str, to: Target, layer: int) -> Iterator[Op]:
    shares = {"B": 1, "C": 1, "x": 1}
    yield from _split_linear(source, part.input, "mixer_input", shares)
    yield ops.Convolve(tuple(shares), "mixed", layer, part)
    yield _linear("mixed", part.output, "mixer_output", to)


def _delta_rule(part: DeltaRule, source: str, to: Target, layer: int) -> Iterator[Op]:
    inputs = "qkv", "strengths", "decays", "gates"
    yield _linears(source, part.inputs, ("mixer_input", "control", "control", "mixer_input"), inputs)
    yield ops.DeltaScan(inputs, "mixed", layer, part)
    yield _linear("mixed", part.output, "mixer_output", to)


def _mamba(part: Mamba2, source: str, to: Target, layer: int) -> Iterator[Op]:
    inner = part.heads * part.head_dim
    shares = {"gates": inner, "xBC": inner + 2 * part.groups * part.state_dim, "steps": part.heads}
    yield from _split_linear(source, part.input, "mixer_input", shares)
    yield ops.MambaScan(tuple(shares), "scanned", layer, part)
    yield ops.RmsNorm("scanned", part.norm, Target("mixed"), part.groups)
    yield _linear("mixed", part.output, "mixer_output", to)


def _dense(part: Dense, source: str, to: Target) -> Iterator[Op]:
    row_gate = None
    if part.output_gate:
        row_gate = "row gate"
        yield _linears(source, (*part.gate_up, part.output_gate), ("up", "up", "control"), ("gates", "ups", row_gate))
    elif len(part.gate_up) == 1:
        yield from _split_linear(source, part.gate_up[0], "up", {"gates": 1, "ups": 1})
    else:
        yield _linears(source, part.gate_up, ("up", "up"), ("gates", "ups"))
    yield ops.Activate("gates", "ups", "activated", part.activation, row_gate)
    yield _linear("activated", part.down, "down", to)


def _experts(part: Experts, source: str, to: Target) -> Iterator[Op]:
    if part.router_norm:
        yield ops.RmsNorm(source, part.router_norm, Target("routed"))
    yield _linear("routed" if part.router_norm else source, part.router, "control", Target("scores"))
    if part.norm:
        yield ops.RmsNorm(source, part.norm, Target("routed"))
    yield ops.MixExperts("routed" if part.norm else source, "scores", part, to)


def _linear(source: str, module: str, role: Role, to: Target) -> ops.Matmul:
    return ops.Matmul(source, (ops.Linear(module, role, to),))


def _linears(source: str, modules: Sequence[str], roles: Sequence[Role], targets: Sequence[str]) -> ops.Matmul:
    each = zip(modules, roles, targets, strict=True)
    return ops.Matmul(source, tuple(ops.Linear(module, role, Target(target)) for module, role, target in each))


def _split_linear(source: str, module: str, role: Role, shares: Mapping[str, int]) -> Iterator[Op]:
    """A linear layer with several outputs, each with its share of the width."""
    whole, start = ", ".join(shares), 0
    yield _linear(source, module, role, Target(whole))
    for name, share in shares.items():
        yield ops.Slice(whole, name, start, start + share, sum(shares.values()))
        start += share
