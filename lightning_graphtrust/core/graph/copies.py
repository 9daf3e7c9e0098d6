"""Noticing that a collection lists one graph several times, as oversampling does."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.utils.data import Subset
from torch_geometric.data import Data, Dataset

from lightning_graphtrust.core.hashing import fingerprint


def repeats_items(dataset: Any) -> bool:
    """Whether the data set was selected from another by an index with repeats."""
    if not isinstance(dataset, Subset | Dataset):
        return False
    numbers = [int(number) for number in (dataset.indices if isinstance(dataset, Subset) else dataset.indices())]
    return len(set(numbers)) < len(numbers) or repeats_items(getattr(dataset, "dataset", None))


def has_copies(graphs: Iterable[Data]) -> bool:
    """Whether two graphs are equal and hold the very same tensors: the label and one more, or else all.

    Equal content alone says nothing: distinct records of a small kind often look alike.
    """
    sharing = defaultdict(list)
    for graph in graphs:
        place, label = place_of(graph), graph.y.data_ptr() if isinstance(graph.y, Tensor) else 0
        # A data set's transform makes some of the tensors anew at each access.
        for key in {place, *((label, other) for other in place if label and other not in (0, label))}:
            if any(key):
                sharing[key].append(graph)
    groups = (group for group in sharing.values() if len(group) > 1)
    return any(len(set(map(fingerprint, group))) < len(group) for group in groups)


def place_of(graph: Data) -> tuple[int, ...]:
    """Where it lies in memory. PyG's data sets make a new Data for each access, around the same tensors."""
    return tuple(value.data_ptr() for value in graph.to_dict().values() if isinstance(value, Tensor))
