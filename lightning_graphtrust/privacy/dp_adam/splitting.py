"""The secret draw of one private step: which units take part, in which subgraph, and on which rank."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.privacy import randomness

Splits = int | Literal["singleton"]


@dataclass(frozen=True)
class Draw:
    """Ascending unit numbers, and each one's subgraph. Without ``groups``, every unit is a subgraph of its own."""

    units: Tensor
    groups: Tensor | None = None


def sensitivity(num_splits: Splits) -> int:
    """How many clipping norms one unit can move the clipped sum by.

    A singleton adds one term. A node that joins a subgraph swaps one clipped gradient for another.
    """
    return 1 if num_splits == "singleton" else 2


def draw(size: int, num_splits: Splits, sample_rate: float) -> Draw:
    """Include each of ``size`` units with probability ``sample_rate``, and give it a uniform subgraph.

    Every draw is independent of the other units. Equal-sized or data-driven parts would void the sensitivity bound.
    """
    units = poisson_sample(size, sample_rate)
    return Draw(units, None if isinstance(num_splits, str) else _choices(len(units), num_splits))


def draw_share(size: int, num_splits: Splits, sample_rate: float, ranks: Ranks, independently: bool = False) -> Draw:
    """This rank's subgraphs of one draw, which the first rank makes for all.

    Args:
        independently: Deal singletons at random, not in turn. This matters if a rank's subgraphs share a random
            choice, such as a hashed view: in turn, one more unit would move all later ones to another choice.
    """
    if ranks.size == 1:
        return draw(size, num_splits, sample_rate)
    dealt: Any = None
    if ranks.rank == 0:
        whole = draw(size, num_splits, sample_rate)
        count = len(whole.units)
        singles = _choices(count, ranks.size) if independently else torch.arange(count)
        dealt = whole, (singles if whole.groups is None else whole.groups) % ranks.size
    whole, owners = ranks.broadcast(dealt)
    mine = owners == ranks.rank
    return Draw(whole.units[mine], None if whole.groups is None else whole.groups[mine])


def poisson_sample(size: int, rate: float) -> Tensor:
    """Each number below ``size`` with probability ``rate``. The gaps are geometric, so this costs only the sample."""
    if rate >= 1:
        return torch.arange(size)
    found, last = [torch.zeros(0, dtype=torch.long)], -1
    while last < size - 1:
        expected = (size - 1 - last) * rate
        gaps = randomness.uniform(int(expected + 4 * math.sqrt(expected)) + 1).log() / math.log1p(-rate)
        found.append(last + (gaps.clamp(max=size).long() + 1).cumsum(0))
        last = int(found[-1][-1])
    sample = torch.cat(found)
    return sample[sample < size]


def _choices(count: int, options: int) -> Tensor:
    return (randomness.uniform(count) * options).long()
