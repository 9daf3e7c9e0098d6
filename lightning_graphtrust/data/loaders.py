"""Loaders that Lightning leaves as they are under DDP."""

from collections.abc import Iterator

from torch.utils.data import DistributedSampler
from typing_extensions import override

from lightning_graphtrust.graph.ranks import Ranks


class EvenShare(DistributedSampler[int]):
    """This process's share of ``size`` items, for scoring. Unlike the stock sampler, it repeats none to fill up."""

    def __init__(self, size: int, ranks: Ranks) -> None:
        super().__init__(range(size), num_replicas=ranks.size, rank=ranks.rank, shuffle=False)  # type: ignore[arg-type]
        self._items = ranks.share(range(size))

    @override
    def __iter__(self) -> Iterator[int]:
        return iter(self._items)

    @override
    def __len__(self) -> int:
        return len(self._items)
