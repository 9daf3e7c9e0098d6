"""What a private step needs of the data, whether its units are nodes or whole graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Batch

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.privacy.dp_adam.clipping import SparseInput
from lightning_graphtrust.privacy.dp_adam.splitting import Draw
from lightning_graphtrust.privacy.result import Unit

Loss = Callable[[Batch], Tensor | None]
Augment = Callable[[Graph], Graph]


class Cut(ABC):
    """Subgraphs that share no edge.

    Attributes:
        subgraph: The subgraph of each node, from 0 to ``count - 1``.
        terms: How many nodes or graphs a mean loss divides by.
        sparse_x: The features again, if they are sparse and the same in every step.
    """

    subgraph: Tensor
    count: int
    terms: int
    sparse_x: SparseInput | None = None

    @abstractmethod
    def batch(self) -> Batch:
        """With tensors of its own, since a module may change them in place."""

    @abstractmethod
    def parts(self) -> Iterator[Cut]:
        """Each subgraph alone."""

    @abstractmethod
    def augmented(self, augment: Augment) -> Cut:
        """With training noise, none of which joins two subgraphs."""

    def owners(self, rows: int) -> Tensor | None:
        """The subgraph of each row of a layer's input, or None if so many rows mean nothing here."""
        return self.subgraph if rows == len(self.subgraph) else None

    def loss_scale(self, loss_reduction: str) -> int:
        """What undoes a mean, so that no private count scales a gradient."""
        return self.terms if loss_reduction == "mean" else 1


class Population(ABC):
    """The ``size`` units that ε protects, on the device that trains."""

    unit: Unit
    size: int
    num_classes: int
    device: torch.device
    constants: list[str]  # The names of numbers that every batch carries.

    @abstractmethod
    def cut(self, draw: Draw) -> Cut:
        """The drawn units, at a cost in proportion to them."""

    @abstractmethod
    def made_up(self, sizes: Sequence[int], seed: int = 0, outliers: int = 0) -> Cut:
        """Subgraphs of about these sizes, with the data's attributes but none of its values.

        The first ``outliers`` nodes have huge features.
        """


def is_real(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def with_outliers(x: Tensor, count: int) -> Tensor:
    return torch.cat([x[:count] * 1000, x[count:]]) if x.is_floating_point() else x
