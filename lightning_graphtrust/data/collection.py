"""The DataModule for a collection of graphs, each with one label."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from typing_extensions import override

from lightning_graphtrust.core.graph.copies import repeats_items
from lightning_graphtrust.core.provenance import Provenance, collections_of, transforms_of
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data.classes import public_classes, relabelled, training_only
from lightning_graphtrust.data.collection_graphs import LISTED_TWICE, checked_graphs, clean_graphs, number_classes
from lightning_graphtrust.data.loaders import EvenShare
from lightning_graphtrust.data.named.catalogue import COLLECTIONS, canonical_name
from lightning_graphtrust.data.splits import check_fractions, hash_split
from lightning_graphtrust.data.tu import TUSet, locate_tu, read_tu
from lightning_graphtrust.errors import require, require_choice, require_count

_SPLITS = ("train", "val", "test")


class GraphCollectionDataModule(LightningDataModule):
    """Serves batches of whole graphs, split by a hash of each graph's id. Give one of graphs, name and path.

    Self-loops are dropped, the first of repeated edges is kept, and one-way edges are mirrored. Each is counted in
    ``notes``. Graphs without node features get ``x = ones[n, 1]``.

    Args:
        graphs: PyG graphs. y is a class number or a text; without it, or if it is negative, the graph is only
            predicted. graph_id is the id, or else the position is. An optional split says train, val or test.
        name: A TU data set: MUTAG, PROTEINS, AIDS, NCI1, IMDB-BINARY or REDDIT-BINARY.
        path: A folder or zip archive in the TU format. The ids are the graphs' numbers, from 1.
        root: A folder that holds tu/NAME.zip. By default $GRAPHTRUST_DATA, then the cache, then a download.
        batch_size: The number of graphs in a batch, in each process.
        class_names: The name of each class. By default, the labels themselves.
        node_labels: The TU node labels to one-hot encode, as one list per column. By default, those that occur.
        node_attributes: Put the continuous TU node attributes in x, after the labels.
        edge_weights: Take the first TU edge attribute as edge_weight.
        edge_features: Keep the one-hot TU edge labels and the edge attributes as edge_attr, for your own model.
        directed: Keep one-way edges as they are.
        self_loops: Keep self-loops.
        val_fraction: The expected share of validation graphs.
        test_fraction: The expected share of test graphs.
        split_seed: The seed of the split.
        num_workers: The number of processes that collate batches.

    Example:
        >>> graphs = [Data(num_nodes=size, y=shape) for size, shape in ((3, "ring"), (4, "star"))]
        >>> GraphCollectionDataModule(graphs).class_names
        ['ring', 'star']
    """

    def __init__(
        self,
        graphs: Iterable[Data] | None = None,
        *,
        name: str | None = None,
        path: str | Path | None = None,
        root: str | None = None,
        batch_size: int = 64,
        class_names: Sequence[str] | None = None,
        node_labels: Sequence[Sequence[int]] | None = None,
        node_attributes: bool = True,
        edge_weights: bool = False,
        edge_features: bool = False,
        directed: bool = False,
        self_loops: bool = False,
        val_fraction: float = 0.1,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        num_workers: int = 0,
    ) -> None:
        super().__init__()
        require(
            sum(source is not None for source in (graphs, name, path)) == 1
            and not isinstance(graphs, str | Path | Data),
            "GraphCollectionDataModule takes exactly one of a list of PyG graphs, name= (such as MUTAG) and path= (a "
            "TU folder or archive).",
        )
        check_fractions(val_fraction, test_fraction, "graphs")
        require(not repeats_items(graphs), LISTED_TWICE)
        require_count("batch_size", batch_size)
        require_count("num_workers", num_workers, 0)
        if name is not None:
            name = canonical_name(name, COLLECTIONS)
        self.name: str = name or (Path(path).name.removesuffix(".zip") if path else "graphs")
        self.batch_size = batch_size
        self.num_workers = num_workers
        self._listed = None if graphs is None else list(graphs)
        self._transforms, self._parents = transforms_of(graphs), collections_of(graphs)
        self._path, self._root = path, root
        self._declared_classes = None if class_names is None else [str(label) for label in class_names]
        self._reading: dict[str, Any] = {
            "node_labels": node_labels,
            "node_attributes": node_attributes,
            "edge_weights": edge_weights,
            "edge_features": edge_features,
        }
        self._edge_rules = (directed, self_loops)
        self._split = (val_fraction, test_fraction, split_seed)

    @property
    def graphs(self) -> list[Data]:
        """All graphs, checked, each with ``x``, ``edge_index``, one ``y`` and a text ``graph_id``."""
        return self._set.graphs

    @property
    def graph_ids(self) -> list[str]:
        return [graph.graph_id for graph in self.graphs]

    @property
    def class_names(self) -> list[str]:
        return self._set.class_names

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def num_features(self) -> int:
        return int(self.graphs[0].x.size(1))

    @property
    def featureless(self) -> bool:
        return not self._set.feature_names

    @property
    def label_columns(self) -> int:
        """How many of the first columns of ``x`` are one-hot TU node labels."""
        return sum(map(len, self._set.node_labels))

    @property
    def notes(self) -> dict[str, int | str]:
        """What was dropped, merged or left unread."""
        return self._set.notes

    @property
    def schema(self) -> dict[str, Any]:
        """What it takes to give other graphs the same columns."""
        directed, self_loops = self._edge_rules
        reading = self._reading | {"node_labels": self._set.node_labels, "directed": directed, "self_loops": self_loops}
        return {"level": "graph", "feature_names": self._set.feature_names, "arguments": reading}

    @property
    def graph_wide(self) -> list[str]:
        """The preprocessing steps that look at several graphs. The labels of a named set are published."""
        fitted = self._path is not None and self._reading["node_labels"] is None and self._set.node_labels
        return ["one-hot columns for the node labels that occur (declare them in node_labels)"] if fitted else []

    @cached_property
    def splits(self) -> dict[str, list[Data]]:
        """The labelled graphs under ``train``, ``val`` and ``test``."""
        if "split" in self.graphs[0]:
            chosen = [graph.split for graph in self.graphs]
            for graph in self.graphs:
                require_choice(f"`split` of graph {graph.graph_id}", graph.split, _SPLITS)
        else:
            masks = hash_split(self.graph_ids, *self._split)
            chosen = [_SPLITS[number] for number in (masks["val_mask"] + 2 * masks["test_mask"]).tolist()]
        labelled = [(graph, split) for graph, split in zip(self.graphs, chosen, strict=True) if graph.y.item() >= 0]
        return {name: [graph for graph, split in labelled if split == name] for name in _SPLITS}

    @property
    def training_only_classes(self) -> list[str]:
        """The undeclared classes that only training graphs have. A private model must not name them."""
        if self.declares_classes:
            return []
        return training_only(self.class_names, self._held_out_labels(), self._numbered)

    def hide_training_classes(self, width: int | None = None) -> bool:
        """Drop ``training_only_classes``, and leave their graphs unlabelled. Returns whether the classes changed.

        Args:
            width: The number of outputs of the module, if it is built already.
        """
        if self.declares_classes:
            return False
        names = self.class_names
        self._declared_classes = public = public_classes(names, self._held_out_labels(), self._numbered, width)
        for graph in self.graphs:
            graph.y = relabelled(graph.y, names, public)
        self._set = replace(self._set, class_names=public)
        del self.splits
        return public != names

    @property
    def declares_classes(self) -> bool:
        return bool(self._declared_classes) or (self._listed is None and self._path is None)

    @property
    def _numbered(self) -> bool:
        return self._listed is not None and not any(isinstance(graph.y, str) for graph in self._listed)

    def _held_out_labels(self) -> list[int]:
        return [int(graph.y) for graph in self.splits["val"] + self.splits["test"]]

    @override
    def train_dataloader(self) -> DataLoader:
        require(self.splits["train"], f"No labelled graph of {self.name} is in the training split.")
        return self._loader(self.splits["train"], shuffle=True)

    @override
    def val_dataloader(self) -> DataLoader:
        return self._in_order(self.splits["val"])

    @override
    def test_dataloader(self) -> DataLoader:
        return self._in_order(self.splits["test"])

    @override
    def predict_dataloader(self) -> DataLoader:
        return self._in_order(self.graphs)

    def _in_order(self, graphs: list[Data]) -> DataLoader:
        ranks = Ranks(self.trainer.global_rank, self.trainer.world_size) if self.trainer else Ranks()
        require(
            not 0 < len(graphs) < ranks.size,
            f"A split of {len(graphs)} graph(s) cannot be shared among {ranks.size} processes. Use fewer devices.",
        )
        sampler = EvenShare(len(graphs), ranks) if ranks.size > 1 else None
        return self._loader(graphs, sampler=sampler)

    def _loader(self, graphs: list[Data], **order: Any) -> DataLoader:
        loader = DataLoader(graphs, batch_size=self.batch_size, num_workers=self.num_workers, **order)
        vars(loader).update(
            applied_transforms=self._transforms,
            provenance=Provenance(collections=(self.graphs, *self._parents)),
        )
        return loader

    @cached_property
    @torch.inference_mode(False)  # It may be first asked for in a test, and then be trained on.
    def _set(self) -> TUSet:
        if self._listed is None:
            found = read_tu(self._path or locate_tu(self.name, self._root), **self._reading)
            graphs, names = found.graphs, self._declared_classes or found.class_names
            require(
                len(names) == len(found.class_names) or not found.class_names,
                f"{self.name} has the classes {', '.join(found.class_names)}, but {len(names)} class_names.",
            )
        else:
            graphs, names = checked_graphs(self._listed), self._declared_classes or []
            width = 0 if all(graph.x is None for graph in self._listed) else graphs[0].x.size(1)
            found = TUSet(self.name, graphs, names, [], [f"x{column}" for column in range(width)], {})
        names = number_classes(graphs, names)
        notes = found.notes | clean_graphs(graphs, *self._edge_rules)
        if unlabelled := sum(graph.y.item() < 0 for graph in graphs):
            notes["unlabelled graphs"] = unlabelled
        return TUSet(self.name, graphs, names, found.node_labels, found.feature_names, notes)
