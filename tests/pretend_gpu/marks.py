"""Which tensors count as lying on the device."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Device:
    kind: str = "cuda"
    computing: bool = False  # The running call belongs to the device.
    in_backward: bool = False
    generator: torch.Generator = field(default_factory=torch.Generator)


DEVICE = Device()


def refuse(message, kind=RuntimeError):
    raise kind(f"The pretend {DEVICE.kind} device refuses: {message}")


def names_device(value):
    return isinstance(value, int) or str(value).split(":")[0] == DEVICE.kind


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Tensor | list | tuple | dict):
                yield from tensors_in(item)


def storage_of(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        tensor = vars(tensor).get("_data", tensor)  # PyG's EdgeIndex wraps one.
        if tensor.layout != torch.strided:
            with torch.no_grad():
                tensor = tensor._values() if tensor.is_sparse else tensor.values()
        return tensor.untyped_storage()


def is_marked(tensor):
    return getattr(storage_of(tensor), "on_device", False)


def mark(value, besides=()):
    """Put the tensors in ``value`` on the device, except for views of ``besides``."""
    old = {id(storage_of(tensor)) for tensor in besides}
    for tensor in tensors_in(value):
        if id(storage_of(tensor)) in old:
            continue
        if DEVICE.kind == "mps" and tensor.dtype == torch.float64:
            refuse("MPS has no float64", TypeError)
        if DEVICE.kind == "mps" and tensor.layout == torch.sparse_csr:
            refuse("MPS has no CSR tensors", NotImplementedError)
        storage_of(tensor).on_device = True
    return value


def run_on(device, function, /, *args, backward=None, **kwargs):
    """Call ``function``, and let the kernels know whether they run on the device."""
    before = DEVICE.computing, DEVICE.in_backward
    DEVICE.computing, DEVICE.in_backward = device, before[1] if backward is None else backward
    try:
        return function(*args, **kwargs)
    finally:
        DEVICE.computing, DEVICE.in_backward = before
