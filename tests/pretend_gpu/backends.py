"""Telling torch and Lightning that the device exists."""

from contextlib import nullcontext
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import torch

from pretend_gpu.calls import Calls
from pretend_gpu.kernels import Kernels
from pretend_gpu.marks import DEVICE, names_device, run_on

CpuGenerator = torch.Generator


class AnyGenerator(type(CpuGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, CpuGenerator)


class Generator(CpuGenerator, metaclass=AnyGenerator):
    on_device = True

    def __new__(cls, device="cpu"):
        return CpuGenerator.__new__(cls) if names_device(device) else CpuGenerator()

    def __init__(self, device="cpu"):
        pass


def nothing(*args, **kwargs):
    return None


def answer(value):
    return lambda *args, **kwargs: value


def seed(value):
    DEVICE.generator.manual_seed(int(value) ^ 0x5EED)  # Not the CPU's stream.
    return DEFAULT_GENERATOR


DEFAULT_GENERATOR = SimpleNamespace(manual_seed=seed, set_offset=nothing)
SHARED = {
    "is_available": answer(True),
    "device_count": answer(1),
    "manual_seed": seed,
    "manual_seed_all": seed,
    "get_rng_state": lambda *device: DEVICE.generator.get_state(),
    "set_rng_state": lambda state, *device: DEVICE.generator.set_state(state),
    "synchronize": nothing,
    "empty_cache": nothing,
}
CUDA = {
    "_is_in_bad_fork": answer(False),
    "_lazy_init": nothing,
    "current_device": answer(0),
    "default_generators": [DEFAULT_GENERATOR],
    "default_stream": nothing,
    "get_device_capability": answer((7, 0)),
    "get_device_name": answer("Pretend GPU"),
    "get_rng_state_all": lambda: [DEVICE.generator.get_state()],
    "is_bf16_supported": answer(True),
    "is_current_stream_capturing": answer(False),
    "mem_get_info": answer((2**30, 2**31)),
    "memory_allocated": answer(0),
    "memory_reserved": answer(0),
    "set_device": nothing,
    "set_rng_state_all": lambda states: DEVICE.generator.set_state(states[0]),
    "Stream": type("Stream", (), {}),
    "stream": answer(nullcontext()),
}


def custom_backward(apply, *args):
    """Python code again, inside the autograd engine."""
    with Calls():
        return run_on(False, apply, *args, backward=False)


def install(kind):
    """For the rest of this process, there is one device of this kind, "cuda" or "mps"."""
    for name in ("torch._dynamo", "lightning", "torch_geometric", "opacus", "torchmetrics"):
        import_module(name)  # They look at the hardware when they are imported.
    DEVICE.kind = kind
    for name, value in (SHARED | CUDA if kind == "cuda" else SHARED).items():
        setattr(getattr(torch, kind), name, value)
    if kind == "mps":
        for package in ("lightning.pytorch", "lightning.fabric"):
            import_module(f"{package}.accelerators").MPSAccelerator.is_available = staticmethod(answer(True))
    function = torch.autograd.function.BackwardCFunction
    backward = partial(custom_backward, function.apply)
    function.apply = lambda *args: backward(*args)
    torch.Generator = Generator
    Calls().__enter__()
    Kernels().__enter__()
