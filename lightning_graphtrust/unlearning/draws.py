"""Watching a constructor make its tensors: how each is distributed, and whether it comes from an earlier one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_graphtrust.core.seeding import seeded

_MOST_EQUAL_DRAWS = 64
_OVERWRITING = ("uniform_", "normal_", "fill_", "zero_", "copy_")


class Draws(TorchDispatchMode):
    """See :func:`equal_draws`."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed
        self._draws = Counter[Any]()
        self._own: dict[int, Tensor] = {}  # By their memory, which they keep from being used again.
        self._has_read_a_number = False

    def is_own(self, tensor: Tensor) -> bool:
        """Whether it was made inside from plain numbers and random draws alone."""
        return not self._has_read_a_number and (not tensor.numel() or _memory(tensor) in self._own)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.partition(".")[0]
        if torch.Tag.nondeterministic_seeded in func.tags:
            self._draws[kind := (func, getattr(args[0], "shape", None))] += 1
            if self._draws[kind] <= _MOST_EQUAL_DRAWS:  # A sampler that rejects values must come to an end.
                torch.default_generator.manual_seed(self._seed)
        is_own = self._reads_only_own(name, args, kwargs)
        result = func(*args, **(kwargs or {}))
        if "empty" in name and result.is_floating_point():  # So that what is never set cannot pass as drawn.
            result.fill_(torch.nan)
        self._has_read_a_number |= name == "_local_scalar_dense" and not is_own
        for tensor in (each for each in tree_leaves(result) if isinstance(each, Tensor)):
            if is_own:
                self._own[_memory(tensor)] = tensor
            else:
                self._own.pop(_memory(tensor), None)
        return result

    def _reads_only_own(self, name: str, args: Any, kwargs: Any) -> bool:
        if name == "lift_fresh":  # From a list or an array.
            return bool(args[0].numel() == 1)
        is_replaced = name in _OVERWRITING and args[0].nbytes == args[0].untyped_storage().nbytes()
        unread = int(is_replaced or name.startswith("new_") or name.endswith("_like"))
        read = [each for each in tree_leaves([args[unread:], kwargs]) if isinstance(each, Tensor)]
        return name != "set_" and all(not each.numel() or _memory(each) in self._own for each in read)


@contextmanager
def equal_draws(seed: int) -> Iterator[Draws]:
    """Inside, a random tensor follows from its shape and distribution alone, whatever was drawn before it."""
    with seeded(seed, torch.device("cpu")), Draws(seed) as draws:
        yield draws


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)
