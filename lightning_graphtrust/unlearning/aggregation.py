"""Combining the shards' predictions."""

from collections.abc import Sequence

import torch
from torch import Tensor

AGGREGATES = ("prior", "mean", "similarity")


def log_prior(class_counts: Sequence[int] | None, num_classes: int) -> Tensor:
    """log π with π ∝ count + 1, or zeros where no correction applies.

    Small shards over-predict their largest class. Dividing by a shard's own π corrects that, and reads no other shard.
    """
    if class_counts is None:
        return torch.zeros(num_classes)
    smoothed = torch.tensor(class_counts, dtype=torch.float64) + 1
    return (smoothed / smoothed.sum()).log().float()
