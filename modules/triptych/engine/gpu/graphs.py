"""Records the kernels of a call once, so that they can be launched again at no cost to the host."""

import functools
import threading
from collections.abc import Callable

import torch

_capturing = threading.Lock()  # torch allows one capture at a time in a process


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for every capture, since memory that a stream has freed serves only that stream."""
    return torch.cuda.Stream(device)


class Recorder:
    """Its graphs share their temporaries, so they must run one after another, and write their results elsewhere."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._memory = device, torch.cuda.graph_pool_handle()
        with _capturing:
            torch.cuda.empty_cache()  # the memory of earlier graphs, which cannot be let go during a capture

    def capture(self, call: Callable[[], object]) -> Callable[[], object]:
        """This also runs `call`, once: libraries set themselves up on first use, which a capture forbids."""
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        with _capturing, torch.cuda.stream(side := _side_stream(self._device)):
            side.wait_stream(current)
            call()
            # cuBLAS then takes its workspace from the graph's memory. Any other is freed once any graph is dropped.
            torch._C._cuda_clearCublasWorkspaces()
            # Other models' threads go on using the GPU meanwhile.
            graph.capture_begin(self._memory, capture_error_mode="thread_local")
            try:
                call()
            finally:
                graph.capture_end()
                torch._C._cuda_clearCublasWorkspaces()
            current.wait_stream(side)
        return graph.replay


def recorder_for(device: torch.device) -> Recorder | None:
    return Recorder(device) if device.type == "cuda" else None
