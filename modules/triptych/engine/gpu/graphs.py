"""Records the kernels of a call once, so that they can be launched again at no cost to the host."""

import threading
from collections.abc import Callable

import torch

_capturing = threading.Lock()  # torch allows one capture at a time in a process


class Recorder:
    """Its graphs share their temporaries, so they must run one after another, and write their results elsewhere."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._memory, self._stream = device, torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def capture(self, call: Callable[[], object]) -> Callable[[], object]:
        """This also runs `call`, once: libraries set themselves up on first use, which a capture forbids."""
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(current)
        with _capturing, torch.cuda.stream(self._stream):
            call()
            # Other models' threads go on using the GPU meanwhile.
            graph.capture_begin(self._memory, capture_error_mode="thread_local")
            try:
                call()
            finally:
                graph.capture_end()
        current.wait_stream(self._stream)
        return graph.replay


def recorder_for(device: torch.device) -> Recorder | None:
    return Recorder(device) if device.type == "cuda" else None
