"""A described decoder's arithmetic, in as few kernels as it takes and with no wait for the host."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from triptych.engine.families import description as parts
from triptych.engine.families.inventory import EMBEDDINGS, head_of
from triptych.engine.gpu import feed_forwards, mixers
from triptych.engine.gpu.batch import DeviceBatch, Line
from triptych.engine.gpu.device_weights import DeviceWeights
from triptych.engine.gpu.kernels.matmul import LOOK_UP
from triptych.engine.gpu.kernels.norm import NORM, Update
from triptych.engine.gpu.kernels.pairs import Kernels
from triptych.engine.gpu.kv_format import layout_of
from triptych.engine.gpu.linear import Linear, Pass
from triptych.engine.gpu.matrix import DeviceMatrix
from triptych.engine.kv.pages import PageStore


@dataclass(frozen=True)
class Stage:
    """A block, made ready."""

    gains: torch.Tensor | None
    body: Callable[[torch.Tensor, Pass], torch.Tensor]
    post_gains: torch.Tensor | None
    dtype: torch.dtype  # of its input, which stays float32 for a body that has norms of its own
    stream_scale: float = 1.0
    media_layer: int = 0  # which of a picture's features are added after it, if not 0


class Network:
    """It keeps its weights, and not their source."""

    def __init__(self, decoder: parts.Decoder, weights: DeviceWeights, context: int) -> None:
        self.decoder, self.device, self.dtype, self.shapes = decoder, weights.device, weights.dtype, weights.shapes
        self.layout = layout_of(decoder, weights.shapes, weights.dtype, context)
        self._stages: list[Stage] = []
        for index, layer in enumerate(decoder.layers):
            *stages, last = (self._stage(block, index, weights) for block in layer.blocks)
            scale = weights.floats(layer.scale).item() if layer.scale else 1.0
            media_layer = index + 1 if index < decoder.media_layers else 0
            self._stages += [*stages, replace(last, stream_scale=scale, media_layer=media_layer)]
        self._gains, self._head = weights.norm_weights(decoder.norm), Linear(weights, head_of(weights.shapes))
        self._embeddings = weights.matrix(f"{EMBEDDINGS}.weight")
        if extra := decoder.layer_embeddings:
            self._layer_table, self._layer_gains = (
                weights.matrix(f"{extra.table}.weight"),
                weights.norm_weights(extra.norm),
            )
            self._layer_projection = Linear(weights, extra.projection)
        self._ropes = {
            rope: (
                torch.tensor([rope.frequencies, rope.stretched or rope.frequencies], device=self.device),
                torch.tensor(rope.axes or (0,), device=self.device) + Line.TIME,
            )
            for rope in decoder.ropes
        }

    def logits(
        self, batch: DeviceBatch, stores: list[PageStore], kernels: Kernels, rows: torch.Tensor | None
    ) -> torch.Tensor:
        """Of `rows`, or of them all, in float32. The stores take in what the batch adds to its sequences."""
        decoder, norm, update = self.decoder, kernels[NORM], None
        own_rows = [batch.lines[Line.ADAPTERS, :, None] == at + 1 for at in range(len(batch.adapters))]
        step = Pass(batch, kernels, stores, list(zip(batch.adapters, own_rows, strict=True)))
        self._position(step)
        stream = self._embed(step)
        for stage in self._stages:
            result = stage.body(norm(stream, stage.gains, decoder.epsilon, stage.dtype, update), step)
            update = Update(result, stage.post_gains, float(decoder.residual_scale), stage.stream_scale)
            for places, features in batch.media if stage.media_layer else ():
                stream[places] += features[stage.media_layer]
        normed = norm(stream, self._gains, decoder.epsilon, self.dtype, update)
        if rows is not None:
            if not len(rows):
                return stream.new_empty(0, decoder.vocabulary)
            normed, step.adapters = normed[rows], [(adapter, own[rows]) for adapter, own in step.adapters]
        logits = self._head(normed, step)[0].float()
        if decoder.logit_scale != 1:
            logits *= decoder.logit_scale
        return logits.div_(cap).tanh_().mul_(cap) if (cap := decoder.logit_cap) else logits

    def _position(self, step: Pass) -> None:
        lines = step.batch.lines
        for rope, (frequencies, axes) in self._ropes.items():
            turns = lines[axes].T * (frequencies[lines[Line.STRETCHED]] if rope.stretched else frequencies[0])
            angles = torch.stack([turns.cos(), turns.sin()], 1).contiguous()
            step.angles[rope] = angles if rope.scale == 1 else angles * rope.scale
        if self.decoder.query_growth:
            rate, period = self.decoder.query_growth
            step.growth = 1 + rate * (lines[Line.TIME, :, None, None] // period).float().log1p()

    def _embed(self, step: Pass) -> torch.Tensor:
        def look_up(table: DeviceMatrix, tokens: torch.Tensor, scale: float) -> torch.Tensor:
            rows = step.kernels[LOOK_UP](table, tokens, torch.float32) if table.format else table.read(tokens)
            return rows if scale == 1 else rows.mul_(scale)

        decoder, tokens = self.decoder, step.batch.lines[Line.TOKENS]
        stream = look_up(self._embeddings, tokens, decoder.embedding_scale)
        for places, features in step.batch.media:
            stream[places] = features[0].float()
            if decoder.layer_embeddings:
                tokens = tokens.index_fill(0, places, decoder.layer_embeddings.media_token)
        if extra := decoder.layer_embeddings:
            projected = self._layer_projection(stream.to(self.dtype), step)[0] * extra.projection_scale
            by_layer = projected.view(len(stream) * len(decoder.layers), -1)
            normed = step.kernels[NORM](by_layer, self._layer_gains, decoder.epsilon, torch.float32)
            mixed = (look_up(self._layer_table, tokens, extra.table_scale) + normed.view(projected.shape)) * 0.5**0.5
            step.layer_inputs = mixed.to(self.dtype).chunk(len(decoder.layers), 1)
        return stream

    def _stage(self, block: parts.Block, layer: int, weights: DeviceWeights) -> Stage:
        place, epsilon = self.layout.places[layer], self.decoder.epsilon
        body: Callable[[torch.Tensor, Pass], torch.Tensor]
        match part := block.body:
            case tuple():
                body = _SideBySide([self._stage(inner, layer, weights) for inner in part], epsilon)
            case parts.Attention():
                body = mixers.AttentionMixer(part, weights, place, epsilon)
            case parts.Convolution():
                body = mixers.ConvolutionMixer(part, weights, place)
            case parts.DeltaRule():
                body = mixers.DeltaMixer(part, weights, place, epsilon)
            case parts.Dense():
                body = feed_forwards.DenseFeedForward(part, weights)
            case parts.LayerInput():
                body = feed_forwards.LayerInputFeedForward(part, weights, layer)
            case parts.Experts():
                body = feed_forwards.ExpertsFeedForward(part, weights, epsilon)
        has_own_norms = isinstance(part, tuple) or (isinstance(part, parts.Experts) and part.norm)
        dtype = torch.float32 if has_own_norms and not block.norm else self.dtype
        return Stage(weights.norm_weights(block.norm), body, weights.norm_weights(block.post_norm), dtype)


@dataclass(frozen=True)
class _SideBySide:
    stages: list[Stage]
    epsilon: float

    def __call__(self, inputs: torch.Tensor, step: Pass) -> torch.Tensor:
        def normalized(values: torch.Tensor, gains: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor:
            return values.to(dtype) if gains is None else step.kernels[NORM](values, gains, self.epsilon, dtype)

        results = []
        for stage in self.stages:
            result = stage.body(normalized(inputs, stage.gains, stage.dtype), step)
            results.append(result if stage.post_gains is None else normalized(result, stage.post_gains, torch.float32))
        return sum(results[1:], results[0])
