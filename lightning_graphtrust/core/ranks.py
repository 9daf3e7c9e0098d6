"""The processes that share a job, on top of ``torch.distributed``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from lightning_graphtrust.errors import GraphTrustError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """This process's place among ``size``. ``Ranks()`` is one process alone, which needs no process group.

    Every rank must call ``sum``, ``broadcast``, ``gather``, ``lead`` and ``together`` in the same order.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Ranks:
        """Those of the default process group, if there is one."""
        if distributed.is_available() and distributed.is_initialized():
            return cls(distributed.get_rank(), distributed.get_world_size())
        return cls()

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, which alone writes files."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's items. The shares are disjoint, and together they are all items."""
        return items[self.rank :: self.size]

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over ranks, on the tensor's device."""
        if self.size == 1:
            return tensor
        device = torch.device("cuda") if distributed.get_backend() == "nccl" else tensor.device
        with torch.inference_mode(False):
            total = tensor.detach().to(device, copy=True).contiguous()
            distributed.all_reduce(total)
        return total.to(tensor.device)

    def broadcast(self, value: T) -> T:
        """Rank 0's value. Keep its tensors on the CPU."""
        box = [value if self.leads else None]
        if self.size > 1:
            with torch.inference_mode(False):
                distributed.broadcast_object_list(box, src=0)
        return box[0]  # type: ignore[return-value]

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in order, on every rank. Keep its tensors on the CPU."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with torch.inference_mode(False):
                distributed.all_gather_object(values, value)
        return values

    def lead(self, work: Callable[[], T]) -> T:
        """Rank 0 runs ``work``, and all get its result or its error."""
        with self.together():
            value: Any = work() if self.leads else None
        return self.broadcast(value)

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block of local work. If it fails on one rank, it raises on all, so that none waits for a dead one."""
        try:
            yield
        except Exception as error:
            self.gather(str(error) if isinstance(error, GraphTrustError) else f"{type(error).__name__}: {error}")
            raise
        for rank, message in enumerate(self.gather(None)):
            if message is not None:
                raise GraphTrustError(f"Process {rank} failed: {message}")
