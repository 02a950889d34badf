"""Turns a decoder into the table of operations that program.py runs, with the buffers between them."""

import numpy as np
import torch

from triptych.engine.cpu import program
from triptych.engine.cpu.packing import STORED_AS, Matrix, allocate, pack
from triptych.engine.cpu.tiles import LANES
from triptych.engine.families.decoder import Decoder

MAX_ROWS = 192


def _buffer(width: int, rows: int = MAX_ROWS) -> np.ndarray:
    """Rows one cache line longer than needed: a power-of-two stride would put them all in one cache set."""
    return allocate(4 * rows * (width + LANES)).view(np.float32).reshape(rows, -1)[:, :width]


class Plan:
    """Owns all memory that `ops` points to."""

    def __init__(self, decoder: Decoder, dtype: torch.dtype) -> None:
        shape, blocks = decoder.shape, decoder.blocks
        groups = [group for block in blocks for group in (block.qkv, block.output, block.gate_up, block.down)]
        matrices = iter(pack([*groups, [decoder.model.lm_head]], dtype))
        self._stored = STORED_AS[dtype]
        self._kept: list[np.ndarray] = []
        self._table: list[dict[str, int]] = []

        query_width = shape.heads * shape.head_dim
        self.hidden = hidden = _buffer(shape.hidden)
        normed, mixed = _buffer(shape.hidden), _buffer(query_width)
        qkv = _buffer(query_width + 2 * shape.kv_heads * shape.head_dim)
        queries = _buffer(MAX_ROWS * query_width // shape.kv_heads, rows=shape.kv_heads)
        gate_up, gated = _buffer(2 * shape.intermediate), _buffer(shape.intermediate)
        widest = max(shape.hidden, shape.intermediate, query_width)
        self._quantized = _buffer(widest // 2 + LANES) if dtype == torch.int8 else None

        for layer, block in enumerate(blocks):
            self._prepare(program.NORMALIZE, hidden, normed, block.attention_norm)
            self._multiply(next(matrices), normed, qkv)
            head_norms = [norm for norm in (block.query_norm, block.key_norm) if norm is not None]
            self._add(program.REMEMBER, qkv, queries, layer=layer, weights=self._floats(*head_norms))
            self._add(program.ATTEND, queries, mixed, layer=layer)
            if self._quantized is not None:
                self._prepare(program.QUANTIZE, mixed, mixed)
            self._multiply(next(matrices), mixed, hidden, accumulate=True)
            self._prepare(program.NORMALIZE, hidden, normed, block.mlp_norm)
            self._multiply(next(matrices), normed, gate_up)
            self._prepare(program.GATE, gate_up, gated)
            self._multiply(next(matrices), gated, hidden, accumulate=True)
        self._prepare(program.SELECT, hidden, normed, decoder.stack.norm.weight)
        head = next(matrices)
        self.logits_width = len(head.panels) * LANES
        self._multiply(head, normed, _buffer(self.logits_width, rows=1))
        self._table[-1] |= {"kind": program.LOGITS, "target_stride": 4 * self.logits_width}

        fields = program.OP.names or ()
        self.ops = np.array([tuple(op.get(name, 0) for name in fields) for op in self._table], program.OP)

    def _keep(self, array: np.ndarray | None) -> int:
        if array is None:
            return 0
        self._kept.append(array)
        return array.ctypes.data

    def _floats(self, *tensors: torch.Tensor) -> int:
        return self._keep(torch.cat(tensors).detach().float().numpy() if tensors else None)

    def _add(self, kind: int, source: np.ndarray, target: np.ndarray, **fields: int) -> None:
        places = {"source": self._keep(source), "source_stride": source.strides[0]}
        places |= {"target": self._keep(target), "target_stride": target.strides[0]}
        self._table.append({"kind": kind, **places, **fields})

    def _prepare(self, kind: int, source: np.ndarray, target: np.ndarray, *weights: torch.Tensor) -> None:
        """An operation on each row, whose result a product reads next."""
        self._add(kind, source, target, width=target.shape[1], weights=self._floats(*weights))
        if self._quantized is not None:
            self._table[-1] |= {
                "quantized": self._keep(self._quantized),
                "quantized_stride": self._quantized.strides[0],
            }

    def _multiply(self, matrix: Matrix, source: np.ndarray, target: np.ndarray, accumulate: bool = False) -> None:
        self._add(
            program.PRODUCT,
            source if self._quantized is None else self._quantized,
            target,
            width=matrix.depth,
            weights=self._keep(matrix.panels),
            bias=self._keep(matrix.bias),
            stored=self._stored,
            panels=len(matrix.panels),
            panel_bytes=matrix.panels.shape[1],
            accumulate=accumulate,
        )
