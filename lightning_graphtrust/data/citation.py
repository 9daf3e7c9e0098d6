"""Citation and co-authorship graphs."""

from typing import Any, Literal

from typing_extensions import override

from lightning_graphtrust.core.graph import from_data, to_data
from lightning_graphtrust.data.named import selection
from lightning_graphtrust.data.named.base import NamedDataModule
from lightning_graphtrust.data.named.catalogue import CITATION, PLANETOID, canonical_name
from lightning_graphtrust.data.named.common import NamedGraph
from lightning_graphtrust.data.named.npz import read_attributed
from lightning_graphtrust.data.named.planetoid import read_planetoid
from lightning_graphtrust.data.sources import locate
from lightning_graphtrust.errors import require, require_choice, require_count


class CitationDataModule(NamedDataModule):
    """Papers or authors with bags of words, labelled by topic. Ids are the files' row numbers.

    Args:
        name: Cora, CiteSeer, PubMed, Cora-ML, DBLP or Coauthor-CS.
        split: public, which only the first three sets have, has 20 training nodes per class, 500 validation and
            1,000 test nodes. full keeps those validation and test nodes and trains on all others; for the other
            sets it is the same as random, which splits by a hash of the id. per_class draws nodes_per_class training
            and as many validation nodes from each class, and tests on the rest; privacy and shards refuse it.
        largest_component: Keep only the largest connected component, as the certification papers do. Privacy and
            shards refuse it, since one node can decide whether many others stay.
        nodes_per_class: The size of the per_class split.
        root: A folder that holds the set's files. By default $GRAPHTRUST_DATA, then the cache, then a download.

    Example:
        >>> data = CitationDataModule("cora_ml", split="per_class")  # The files are read on first use.
        >>> data.name, len(data.graph_wide)
        ('Cora-ML', 1)
    """

    def __init__(
        self,
        name: str = "Cora",
        split: Literal["full", "public", "random", "per_class"] = "full",
        *,
        largest_component: bool = False,
        nodes_per_class: int = 20,
        root: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(root=root, **kwargs)
        self.name = canonical_name(name, CITATION)
        require_choice("split", split, ("full", "public", "random", "per_class"))
        require(
            split != "public" or self.name in PLANETOID,
            f"{self.name} has no public split. Use split=per_class for 20 training nodes per class, or split=random.",
        )
        require_count("nodes_per_class", nodes_per_class)
        self.split = split
        self.largest_component = largest_component
        self.nodes_per_class = nodes_per_class
        if largest_component:
            self.graph_wide.append("keeping the largest component (largest_component=False keeps all nodes)")
        if split == "per_class":
            self.graph_wide.append("drawing a fixed number of nodes per class (split=random places each by itself)")

    @override
    def _read(self) -> NamedGraph:
        reading = self._read_files()
        graph = from_data(reading.data).with_ids()
        if self.largest_component:
            kept = selection.largest_component(graph)
            reading.notes["nodes outside the largest component dropped"] = int((~kept).sum())
            graph = graph.subgraph(kept)
        if self.split == "per_class":
            graph = graph.with_nodes(**selection.per_class_split(graph, self.nodes_per_class, self._split[2]))
        return NamedGraph(to_data(graph), reading.class_names, reading.notes)

    def _read_files(self) -> NamedGraph:
        source = CITATION[self.name]
        folder = locate(source, self.root, self.notes)
        if self.name not in PLANETOID:
            return read_attributed(folder.joinpath(*source.files))
        reading = read_planetoid(folder, self.name.lower())
        data = reading.data
        if self.split == "full":
            data.train_mask = ~(data.val_mask | data.test_mask)
        return reading
