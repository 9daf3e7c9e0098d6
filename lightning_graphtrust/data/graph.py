"""The DataModule for one graph, which the named data sets extend."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.data.splits import MASKS, hash_split
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.graph import Graph, from_data, to_batch, to_data
from lightning_graphtrust.graph.checks import check_graph


class GraphDataModule(LightningDataModule):
    """Serves one graph as one batch.

    Args:
        data: A PyG graph with x, edge_index and y, where a negative label means unlabelled. Without node_id, the
            row numbers become the ids. Without masks, nodes are split by a hash of their id.
        inductive: Train on the subgraph of training nodes, and validate on that of training and validation nodes.
            Testing always sees the whole graph.
        class_names: The name of each class. By default, its number.
        val_fraction: The expected share of validation nodes in a hashed split.
        test_fraction: The expected share of test nodes in a hashed split.
        split_seed: The seed of a hashed split.
    """

    def __init__(
        self,
        data: Data | None = None,
        *,
        inductive: bool = False,
        class_names: Sequence[str] | None = None,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
    ) -> None:
        super().__init__()
        require(
            val_fraction >= 0 and test_fraction >= 0 and val_fraction + test_fraction < 1,
            f"val_fraction and test_fraction must leave nodes to train on, but are {val_fraction} and {test_fraction}.",
        )
        self.name: str = "graph"
        self.inductive = inductive
        self._data = data
        self._class_names = None if class_names is None else [str(name) for name in class_names]
        self._split = (val_fraction, test_fraction, split_seed)

    def load(self) -> Data:
        """Read the graph. Subclasses override this, and it runs once, on first use."""
        if self._data is None:
            raise GraphTrustError("GraphDataModule needs a PyG Data graph: GraphDataModule(data).")
        return self._data

    @cached_property
    def graph(self) -> Data:
        """The whole graph, checked, with ``node_id`` and all three masks."""
        graph = check_graph(from_data(self.load(), cuttable=False))
        require(graph.x.dim() == 2 and graph.x.numel(), f"`x` must be [nodes, features], not {list(graph.x.shape)}.")
        graph = graph.with_ids().with_nodes(y=graph.labels, **self._masks(graph))
        if self._class_names is not None:
            require(
                graph.labels.max() < len(self._class_names),
                f"The graph has class {int(graph.labels.max())}, but only {len(self._class_names)} class_names.",
            )
        return to_data(graph)

    @property
    def node_ids(self) -> list[str]:
        """Each row's id, as text."""
        return self._whole().ids

    @property
    def class_names(self) -> list[str]:
        return self._class_names or [str(number) for number in range(int(self.graph.y.max()) + 1)]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def num_features(self) -> int:
        return int(self.graph.x.size(1))

    @property
    def serves_own_graph(self) -> bool:
        """False if a subclass has loaders of its own, which may yield something other than ``graph``."""
        loaders = (f"{stage}_dataloader" for stage in ("train", "val", "test", "predict"))
        return all(getattr(type(self), name) is getattr(GraphDataModule, name) for name in loaders)

    @override
    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader("train_mask")

    @override
    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("train_mask", "val_mask")

    @override
    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader()

    @override
    def predict_dataloader(self) -> DataLoader[Any]:
        return self._loader()

    def _whole(self) -> Graph:
        return from_data(self.graph, cuttable=False)

    def _loader(self, *visible: str) -> DataLoader[Any]:
        graph = self._whole()
        if self.inductive and visible:
            graph = graph.subgraph(torch.stack([graph.mask(name) for name in visible]).any(0))
        items: Any = [graph]
        collate: Any = to_batch
        return DataLoader(items, batch_size=None, collate_fn=collate)

    def _masks(self, graph: Graph) -> dict[str, Tensor]:
        if not any(name in graph.nodes for name in MASKS):
            return {name: mask.to(graph.x.device) for name, mask in hash_split(graph.ids, *self._split).items()}
        nobody = torch.zeros_like(graph.labels, dtype=torch.bool)
        masks = {name: graph.mask(name) if name in graph.nodes else nobody for name in MASKS}
        if shared := int((masks["train_mask"] & (masks["val_mask"] | masks["test_mask"])).sum()):
            warn(f"{shared} training node(s) are also validation or test nodes, so the scores will be too high.")
        return masks
