"""Torch's Python functions: where a result lies, and which mixtures of devices are errors."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pretend_gpu.marks import DEVICE, is_marked, mark, names_device, refuse, run_on, tensors_in

QUERIES = {"dim", "size", "numel", "__len__", "_parse_to", "__set__", "is_floating_point", "device"}
INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}
LIKE_THE_FIRST = {"copy_", "view_as", "expand_as", "reshape_as"}
MAY_MIX = {
    "_has_compatible_shallow_copy_type",
    "__deepcopy__",
    "__reduce_ex__",
    "__setstate__",
    "is_same_size",
    "result_type",
    "backward",
    "grad",
    "_foreach_add_",
}


class Calls(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return read_attribute(function, args)
        if name == "_parse_to" and args and isinstance(args[0], Tensor) and is_marked(args[0]):
            return function(torch.device(DEVICE.kind, 0), args[0].dtype)
        if name in QUERIES:
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return move(name, args[0], args[1:], kwargs)
        given = list(tensors_in((args, kwargs)))
        if name in ("numpy", "__array__") and is_marked(args[0]):
            if not kwargs.get("force"):
                refuse("a tensor on the device cannot become an array", TypeError)
            return function(*args, **kwargs).copy()
        there = runs_on_device(name, args, kwargs, given)
        converts = name in ("as_tensor", "asarray")
        if kwargs.get("device") is not None:
            there = names_device(kwargs["device"])
            if converts and isinstance(args[0], Tensor):
                return move("to", args[0], (kwargs["device"], kwargs.get("dtype") or args[0].dtype), {})
            kwargs["device"] = "cpu" if there else kwargs["device"]
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "on_device", False) != there:
            refuse(f"{name} got a generator of another device")
        result = run_on(there, function, *args, backward=there if name in ("backward", "grad") else None, **kwargs)
        if there and converts and not any(map(is_marked, given)):
            result = result.clone()
        return mark(result, given) if there else result


def read_attribute(getter, args):
    name, there = getattr(getter.__self__, "__name__", ""), is_marked(args[0])
    if there and name == "device":
        return torch.device(DEVICE.kind, 0)
    if there and name in ("is_cpu", f"is_{DEVICE.kind}"):
        return name != "is_cpu"
    value = getter(*args)
    return mark(value) if there and isinstance(value, Tensor) else value


def runs_on_device(name, args, kwargs, given):
    if name in INDEXING:
        return indexes_on_device(name, *args[:3])
    if name in LIKE_THE_FIRST or name.startswith("new_"):
        return is_marked(args[0])
    if name in ("tensor", "as_tensor") and not (args and isinstance(args[0], Tensor)):
        return False
    on_host = [tensor for tensor in given if not is_marked(tensor)]
    there = len(on_host) < len(given)
    if there and name not in MAY_MIX and kwargs.get("device") is None:
        if any(tensor.dim() or name in ("stack", "cat", "equal") for tensor in on_host):  # Scalars may mix.
            refuse(f"{name} got tensors of both devices")
        if name.endswith("_") and not name.endswith("__") and isinstance(args[0], Tensor) and not is_marked(args[0]):
            refuse(f"{name} writes the device's result into a CPU tensor")
    return there


def indexes_on_device(name, tensor, index, values=None):
    there, indices = is_marked(tensor), [each for each in tensors_in(index) if each.dim()]
    if not there and any(map(is_marked, indices)):
        refuse("a CPU tensor got indices on the device")
    advanced = indices or isinstance(index, list)
    if advanced and isinstance(values, Tensor) and values.dim() and is_marked(values) != there:
        refuse(f"{name} got values of another device")
    return there


def move(name, tensor, args, kwargs):
    copy, dtype, there = kwargs.pop("copy", False), None, name == "cuda"
    if name in ("to", "type_as") and args and isinstance(args[0], Tensor):
        there, dtype = is_marked(args[0]), args[0].dtype
    elif name == "to":
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(device)
        there = is_marked(tensor) if device is None else names_device(device)
    moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy or there != is_marked(tensor))
    return mark(moved) if there else moved
