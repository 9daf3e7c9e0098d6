"""A generated graph, so that everything runs offline."""

from collections.abc import Sequence

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected
from typing_extensions import override

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.errors import require, require_count

_WORDS_PER_NODE = 16
_ON_TOPIC = 0.25


class SyntheticDataModule(GraphDataModule):
    """A seeded citation-like graph: uneven classes, heavy-tailed degrees and binary bags of words. It is not real data.

    Args:
        num_nodes: The number of nodes. Time and memory grow linearly with it.
        num_features: The size of the vocabulary.
        num_classes: The number of topics.
        average_degree: The mean number of neighbours, before duplicate edges are merged.
        homophily: The share of edges drawn within a class. The others are drawn from the whole graph.
        seed: The seed of the graph and of its 60/20/20 split.
        inductive: Hide validation and test nodes during training.
        num_neighbors: Train on sampled neighbourhoods, with this many neighbours per node at each hop.
        batch_size: The number of training nodes in a sampled batch.

    Example:
        >>> data = SyntheticDataModule(num_nodes=50, num_classes=2)
        >>> data.graph.num_nodes, data.class_names
        (50, ['topic_0', 'topic_1'])
    """

    _rows_are_ids = True

    def __init__(
        self,
        num_nodes: int = 3000,
        num_features: int = 128,
        num_classes: int = 5,
        average_degree: float = 5.0,
        homophily: float = 0.75,
        seed: int = 0,
        inductive: bool = False,
        *,
        num_neighbors: Sequence[int] | None = None,
        batch_size: int = 1024,
    ) -> None:
        require_count("num_classes", num_classes, minimum=2)
        require_count("num_nodes", num_nodes, minimum=num_classes)
        require_count("num_features", num_features, minimum=num_classes)
        require_count("seed", seed, minimum=0)
        require(average_degree >= 0, f"average_degree must not be negative, but is {average_degree!r}.")
        require(0 <= homophily <= 1, f"homophily must lie between 0 and 1, not {homophily!r}.")
        names = [f"topic_{number}" for number in range(num_classes)]
        super().__init__(
            inductive=inductive, class_names=names, split_seed=seed, num_neighbors=num_neighbors, batch_size=batch_size
        )
        self.name = "synthetic"
        self._shape = (num_nodes, num_features, num_classes)
        self._num_edges = round(num_nodes * average_degree / 2)
        self._homophily = homophily
        self._seed = seed

    @override
    def load(self) -> Data:
        n, width, classes = self._shape
        generator = np.random.default_rng(self._seed)
        shares = np.linspace(2, 1, classes)
        y = generator.choice(classes, n, p=shares / shares.sum())

        # Class c owns an equal slice of the vocabulary.
        size, owned = (n, _WORDS_PER_NODE), width // classes
        on_topic = y[:, None] * owned + generator.integers(owned, size=size)
        words = np.where(generator.random(size) < _ON_TOPIC, on_topic, generator.integers(width, size=size))
        x = torch.zeros(n, width).scatter_(1, torch.from_numpy(words), 1.0)

        # A node cites in proportion to popularity: a point on the cumulative line, within its class's span or not.
        by_class = np.argsort(y, kind="stable")
        line = np.append(0, np.cumsum(generator.pareto(2.5, n) + 0.3))
        spans = line[np.searchsorted(y[by_class], np.arange(classes + 1))]
        source = generator.integers(n, size=self._num_edges)
        inside = generator.random(self._num_edges) < self._homophily
        points = generator.uniform(
            np.where(inside, spans[y[source]], 0), np.where(inside, spans[y[source] + 1], line[-1])
        )
        target = by_class[(np.searchsorted(line, points, side="right") - 1).clip(max=n - 1)]
        edge_index, _ = remove_self_loops(torch.from_numpy(np.stack([source, target])))
        return Data(x=x, edge_index=to_undirected(edge_index, num_nodes=n), y=torch.from_numpy(y))
