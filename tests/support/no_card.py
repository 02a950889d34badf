"""Starts the app with ZeroGPU workers that go on pretending to have a GPU, as `spaces` does before a fork.

So the weights really go to disk and back, and tensors on two devices still do not mix.
"""

import os
import runpy
import threading

import torch

# What the package looks for, and a build for the CPU lacks.
torch.version.cuda = torch.version.cuda or "12.8"
torch._C._cuda_init = getattr(torch._C, "_cuda_init", None)
torch.cuda._is_in_bad_fork = bool
from spaces.zero import torch as lending  # noqa: E402


def pretend_on_every_thread(_card):
    def run(thread):
        lending.enter_mode()
        own_run(thread)

    def keeping_shapes(kind, change, value):
        return value if isinstance(value, torch.Size) else own_map(kind, change, value)

    own_map, lending.patching.tree_map_only = lending.patching.tree_map_only, keeping_shapes
    own_run, threading.Thread.run = threading.Thread.run, run
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.Tensor.cuda = lambda tensor, **_: tensor.clone().to("cuda")
    os.O_DIRECT = 0  # which needs pinned memory


lending.unpatch, lending.init = lambda: None, pretend_on_every_thread
runpy.run_path("app.py", run_name="__main__")
