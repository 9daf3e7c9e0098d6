"""The device's kernels: those that CUDA lacks, and its own random generator."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pretend_gpu.marks import DEVICE, mark, refuse, tensors_in

NONDETERMINISTIC = {  # As the documentation of torch.use_deterministic_algorithms lists them.
    "avg_pool3d_backward",
    "_adaptive_avg_pool2d_backward",
    "adaptive_max_pool2d_backward",
    "grid_sampler_2d_backward",
    "histc",
    "nll_loss2d_forward",
    "put",
    "put_",
}
FLOATS_ONLY = {"mm", "addmm", "bmm", "mv", "addmv", "dot", "baddbmm"}


class Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not DEVICE.computing:
            return kernel(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            given = list(tensors_in(args))
            if DEVICE.kind == "cuda":
                check_cuda_has(kernel.overloadpacket.__name__, args, given)
            if torch.Tag.nondeterministic_seeded in kernel.tags and kwargs.get("generator") is None:
                with torch.random.fork_rng(devices=[]):
                    torch.set_rng_state(DEVICE.generator.get_state())
                    result = kernel(*args, **kwargs)
                    DEVICE.generator.set_state(torch.get_rng_state())
            else:
                result = kernel(*args, **kwargs)
            return mark(result, given) if DEVICE.in_backward and not left_mps(result) else result


def left_mps(result):
    """A backward pass has float64 only where the forward pass, which would have been refused, went to the CPU."""
    return DEVICE.kind == "mps" and any(tensor.dtype == torch.float64 for tensor in tensors_in(result))


def check_cuda_has(name, args, given):
    if name in FLOATS_ONLY and not given[0].is_floating_point():
        refuse(f"{name} has no kernel for {given[0].dtype}")
    strict = torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled()
    if strict and (
        name in NONDETERMINISTIC
        or (name == "bincount" and len(given) > 1)
        or (name == "median" and len(args) > 1)
        or (name.startswith("scatter_reduce") and "prod" in args[4:])
    ):
        refuse(f"{name} has no deterministic kernel")
