"""How fast a device reads its memory, which is what one stream's speed comes down to."""

import time
from collections.abc import Callable

import torch

from triptych.engine.cpu.allocation import allocate
from triptych.models import hardware

LEAST_BYTES, BYTES_A_THREAD = 256 << 20, 32 << 20  # well past the caches
MOST_OF_MEMORY = 1 / 32
PASSES = 8


def bytes_a_second(device: torch.device, is_called_off: Callable[[], bool]) -> float | None:
    """A CUDA GPU states it, and is given no work. Elsewhere it takes a tenth of a second, on a thread of its own."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        return 2 * 1000 * card.memory_clock_rate * card.memory_bus_width / 8  # kHz, with two transfers a cycle
    hardware.limit_threads()
    wanted = max(LEAST_BYTES, BYTES_A_THREAD * torch.get_num_threads())
    size = min(wanted, int(MOST_OF_MEMORY * hardware.total_memory(device)))
    numbers = torch.from_numpy(allocate(size - size % 4)).view(torch.float32)
    for part in numbers.chunk(PASSES):
        if is_called_off():
            return None
        part.fill_(1)  # pages that were never written are all the same page
    seconds = []
    for _ in range(PASSES):
        if is_called_off():
            return None
        began = time.perf_counter()
        numbers.sum()
        seconds.append(time.perf_counter() - began)
    return size / min(seconds)  # other programs can only have slowed it
