"""Low-rank adapters on the device. Each is run on all of a batch's rows, and counts only for its own."""

import itertools
from collections.abc import Mapping

import torch

from triptych.engine.runner import Adapter
from triptych.errors import ModelLoadError
from triptych.models.lora import LowRank


class DeviceAdapter(Adapter):
    _serials = itertools.count(1)

    def __init__(self, updates: Mapping[str, LowRank], device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(updates)
        self.serial = next(self._serials)  # names its graphs, which hold the addresses of these tensors
        self._halves = {}
        for module, update in updates.items():
            self._halves[module] = update.a.to(device, dtype), (update.b.float() * update.scale).to(device, dtype)
            if not all(half.isfinite().all() for half in self._halves[module]):  # it would spoil other rows too
                raise ModelLoadError(f"The adapter's {module} holds values that are not numbers in {dtype}.")
        self.nbytes = sum(half.nbytes for halves in self._halves.values() for half in halves)

    def add_to(self, outputs: torch.Tensor, module: str, inputs: torch.Tensor, own_rows: torch.Tensor) -> None:
        if halves := self._halves.get(module):
            outputs.addmm_((inputs @ halves[0].T).where(own_rows, 0), halves[1].T)
