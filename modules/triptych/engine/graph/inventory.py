"""The matrices that a graph uses, in the order in which a step reads them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from triptych.engine.families.description import Norm
from triptych.engine.graph import ops
from triptych.engine.graph.ops import Graph, Role


@dataclass(frozen=True)
class MatrixUse:
    name: str
    role: Role
    norm: Norm | None = None  # that its input has just been through
    transposed: bool = False
    layer: int = 0


def inventory(graph: Graph) -> list[MatrixUse]:
    """Tables come last, so that embeddings which are also the head count as the head."""
    tables = (MatrixUse(f"{op.table}.weight", "table") for op in graph.all(ops.LookUp))
    first_uses: dict[str, MatrixUse] = {}
    for use in (*_multiplied(graph), *tables):
        first_uses.setdefault(use.name, use)
    return list(first_uses.values())


def linear_shapes(graph: Graph, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """By module, as an adapter names them."""
    uses = [use for use in inventory(graph) if use.role != "table" and use.name.endswith(".weight")]
    return {"lm_head" if use.role == "head" else use.name.removesuffix(".weight"): shapes[use.name] for use in uses}


def _multiplied(graph: Graph) -> Iterator[MatrixUse]:
    norms: dict[str, Norm] = {}  # by the buffer that they wrote
    layer = 0
    for op in graph.ops:
        match op:
            case ops.RmsNorm() if not op.to.accumulate:
                norms[op.to.buffer] = op.norm
            case ops.Matmul():
                for linear in op.linears:
                    yield MatrixUse(f"{linear.module}.weight", linear.role, norms.get(op.source), layer=layer)
            case ops.MixExperts(experts=experts):
                yield MatrixUse(experts.gate_up, "up", norms.get(op.source), experts.interleaved, layer)
                yield MatrixUse(experts.down, "down", None, experts.interleaved, layer)
            case ops.LayerOutput():
                layer = op.layer + 1
            case ops.Logits():
                yield MatrixUse(f"{op.module}.weight", "head", norms.get(op.source))
