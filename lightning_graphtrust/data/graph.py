"""The DataModule for one graph, which the named data sets extend."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph, from_data, to_data
from lightning_graphtrust.core.graph.checks import check_graph, refuse_other_tasks
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data.classes import public_classes, relabelled, training_only
from lightning_graphtrust.data.loaders import SampledLoader, whole_loader
from lightning_graphtrust.data.splits import MASKS, check_fractions, hash_split, visible
from lightning_graphtrust.errors import GraphTrustError, require, require_count, warn


class GraphDataModule(LightningDataModule):
    """Serves one graph as one batch or, for training, as sampled neighbourhoods.

    Args:
        data: A PyG graph with x, edge_index and y, where a negative label means unlabelled. Without node_id, the
            row numbers become the ids. Without masks, nodes are split by a hash of their id. A training node is
            taken out of the other masks.
        inductive: Train on the subgraph of training nodes, and validate on that of training and validation nodes.
            Testing always sees the whole graph.
        class_names: The name of each class. By default, its number.
        val_fraction: The expected share of validation nodes in a hashed split.
        test_fraction: The expected share of test nodes in a hashed split.
        split_seed: The seed of a hashed split.
        num_neighbors: Train on sampled neighbourhoods, with this many neighbours per node at each hop (-1 for all).
            Give one number per layer. By default, each step sees the whole graph.
        batch_size: The number of training nodes in a sampled batch, in each process.

    Attributes:
        notes: What was dropped or merged while reading.
        schema: How to read another graph into the same features and classes. It holds only public facts.
        graph_wide: The preprocessing steps in use that let one node change the data of others.
        featureless: Whether x is only a column of ones.
    """

    _rows_are_ids = False  # As in a published set, whose rows never move.

    def __init__(
        self,
        data: Data | None = None,
        *,
        inductive: bool = False,
        class_names: Sequence[str] | None = None,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        num_neighbors: Sequence[int] | None = None,
        batch_size: int = 1024,
    ) -> None:
        super().__init__()
        check_fractions(val_fraction, test_fraction, "nodes")
        require_count("batch_size", batch_size)
        require(
            num_neighbors is None or (isinstance(num_neighbors, Sequence) and num_neighbors),
            f"num_neighbors must list one number per layer, such as [10, 5], not {num_neighbors!r}.",
        )
        for limit in num_neighbors or ():
            require_count("Each of num_neighbors", limit, minimum=-1)
        self.name: str = "graph"
        self.notes: dict[str, int | str] = {}
        self.schema: dict[str, Any] | None = None
        self.graph_wide: list[str] = []
        self.featureless = False
        self.inductive = inductive
        self.num_neighbors = num_neighbors
        self.batch_size = batch_size
        self._data = data
        self.overlap: dict[str, int] = {}  # How many training nodes were taken out of each other mask.
        self._numbered = False  # Whether the ids are row numbers that we made up.
        self._class_names = None if class_names is None else [str(name) for name in class_names]
        self._named_classes = class_names is not None
        self._public_classes: list[str] | None = None
        self._split = (val_fraction, test_fraction, split_seed)

    def load(self) -> Data:
        """Read the graph. Subclasses override this, and it runs once, on first use."""
        if self._data is None:
            raise GraphTrustError("GraphDataModule needs a PyG Data graph: GraphDataModule(data).")
        return self._data

    @cached_property
    @torch.inference_mode(False)  # It may be first asked for in a test, and then be trained on.
    def graph(self) -> Data:
        """The whole graph, checked, with ``node_id`` and all three masks."""
        data = self.load()
        refuse_other_tasks(data)
        graph = check_graph(from_data(data, cuttable=False))
        require(
            graph.x.dim() == 2 and graph.x.shape.numel(), f"`x` must be [nodes, features], not {list(graph.x.shape)}."
        )
        self._numbered |= "node_id" not in graph.nodes
        graph = graph.with_ids().with_nodes(y=graph.labels, **self._masks(graph))
        if self._class_names is not None:
            require(
                graph.labels.max() < len(self._class_names),
                f"The graph has class {int(graph.labels.max())}, but only {len(self._class_names)} class_names.",
            )
        if self._public_classes is not None and not self.declares_classes:
            names = self._class_names or [str(number) for number in range(int(graph.labels.max()) + 1)]
            graph = graph.with_nodes(y=relabelled(graph.labels, names, self._public_classes))
            self._class_names = self._public_classes
            if self.schema:
                self.schema = self.schema | {"class_names": self._public_classes}
        return to_data(graph)

    @property
    def training_only_classes(self) -> list[str]:
        """The undeclared classes that only training nodes have. A private model must not name them."""
        if self.declares_classes or self._public_classes is not None:
            return []
        return training_only(self.class_names, self._held_out_labels(), self._class_names is None)

    def hide_training_classes(self, width: int | None = None) -> bool:
        """Drop ``training_only_classes``, and leave their nodes unlabelled. Returns whether the classes changed.

        Args:
            width: The number of outputs of the module, if it is built already.
        """
        if self.declares_classes or self._public_classes is not None:
            return False
        names = self.class_names
        self._public_classes = public_classes(names, self._held_out_labels(), self._class_names is None, width)
        if self._public_classes != names:
            del self.graph
        return self.graph is not None and self.class_names != names

    @property
    def declares_classes(self) -> bool:
        return self._named_classes or self._rows_are_ids

    def _held_out_labels(self) -> list[int]:
        graph = self._whole()
        return graph.labels[~torch.isin(graph.units, graph.units[graph.mask("train_mask")])].unique().tolist()

    @property
    def node_ids(self) -> list[str]:
        """Each row's id, as text."""
        return self._whole().ids

    @property
    def class_names(self) -> list[str]:
        count = 0 if self._class_names else int(self.graph.y.max()) + 1  # Reading the graph may name them.
        return self._class_names or [str(number) for number in range(count)]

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
    def train_dataloader(self) -> DataLoader[Any] | SampledLoader:
        if self.num_neighbors is None:
            return self._loader("train")
        ranks = Ranks(self.trainer.global_rank, self.trainer.world_size) if self.trainer else None
        whole = self._whole()
        return SampledLoader(
            self._visible(whole, "train"), self._provenance(whole), self.num_neighbors, self.batch_size, ranks
        )

    @override
    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("val")

    @override
    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    @override
    def predict_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def _whole(self) -> Graph:
        return from_data(self.graph, cuttable=False)

    def _provenance(self, whole: Graph) -> Provenance:
        return Provenance(self.graph_wide, numbered=self._numbered and not self._rows_are_ids, whole=whole)

    def _visible(self, graph: Graph, stage: Literal["train", "val", "test"]) -> Graph:
        return visible(graph, stage, self.inductive)

    def _loader(self, stage: Literal["train", "val", "test"]) -> DataLoader[Any]:
        whole = self._whole()
        return whole_loader(self._visible(whole, stage), self._provenance(whole))

    def _masks(self, graph: Graph) -> dict[str, Tensor]:
        if not any(name in graph.nodes for name in MASKS):
            return {name: mask.to(graph.x.device) for name, mask in hash_split(graph.ids, *self._split).items()}
        nobody = torch.zeros_like(graph.labels, dtype=torch.bool)
        masks = {name: graph.mask(name) if name in graph.nodes else nobody for name in MASKS}
        shared = {name: count for name in MASKS[1:] if (count := int((masks[name] & masks["train_mask"]).sum()))}
        for name, count in shared.items():
            masks[name] = masks[name] & ~masks["train_mask"]
            empty = "" if masks[name].any() else " It is now empty."
            warn(f"{count} training node(s) were taken out of {name}, since they would inflate scores.{empty}")
        self.overlap |= shared
        return masks
