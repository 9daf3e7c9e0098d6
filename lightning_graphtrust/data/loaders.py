"""The loaders of our DataModules, which need nothing from Lightning to be right under DDP."""

from collections import UserList
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph, to_batch, to_data
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.source import GraphSource, register_loader
from lightning_graphtrust.data.sampling import NeighborSampler
from lightning_graphtrust.errors import require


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


def whole_loader(graph: Graph, provenance: Provenance) -> DataLoader[Any]:
    """Yields the graph as its one batch, in every process."""
    items: Any = UserList([graph])
    items.provenance = provenance
    collate: Any = to_batch
    loader = DataLoader(items, batch_size=None, sampler=EvenShare(1, Ranks()), collate_fn=collate)
    vars(loader)["provenance"] = provenance
    return loader


class SampledLoader:
    """Yields each labelled training node once per epoch, as a seed with its sampled neighbourhood.

    As in PyG's loaders, the first ``batch.batch_size`` rows are the seeds. They alone are in ``train_mask``.
    Processes take disjoint seeds, in equally many batches. The draws follow torch's global generator.

    Attributes:
        whole: The graph that is sampled from.
    """

    def __init__(
        self,
        whole: Graph,
        provenance: Provenance,
        num_neighbors: Sequence[int],
        batch_size: int,
        ranks: Ranks | None,
    ) -> None:
        self.whole = whole
        self.provenance = provenance
        self._num_neighbors = num_neighbors
        self._batch_size = batch_size
        self._ranks = ranks
        self._seeds = (whole.mask("train_mask") & (whole.labels >= 0)).nonzero().view(-1).cpu().numpy()

    def __len__(self) -> int:
        size = (self._ranks or Ranks.current()).size
        # No more batches than the smallest share has seeds, so that none is empty.
        return max(1, min(-(-len(self._seeds) // (size * self._batch_size)), len(self._seeds) // size))

    def __iter__(self) -> Iterator[Data]:
        ranks = self._ranks or Ranks.current()
        require(
            len(self._seeds) >= ranks.size,
            f"train_mask holds {len(self._seeds)} labelled nodes, too few for {ranks.size} process(es) to learn from.",
        )
        generator = np.random.default_rng([int(torch.randint(2**62, ())), ranks.rank])
        for seeds in np.array_split(generator.permutation(self._seeds[ranks.rank :: ranks.size]), len(self)):
            sample = self._sampler(seeds, generator)
            is_seed = torch.arange(sample.num_nodes, device=sample.x.device) < len(seeds)
            batch = to_data(sample.with_nodes(train_mask=is_seed))
            batch.batch_size = len(seeds)
            yield batch

    @cached_property
    def _sampler(self) -> NeighborSampler:
        return NeighborSampler(self.whole, self._num_neighbors)


@register_loader(SampledLoader)
def _read_sampled(loader: SampledLoader) -> GraphSource:
    return GraphSource([to_batch(loader.whole)], sampled=True)
