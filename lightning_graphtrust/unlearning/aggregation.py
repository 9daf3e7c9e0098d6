"""Combining the shards' predictions."""

from collections.abc import Sequence

import torch
from torch import Tensor

AGGREGATES = ("prior", "mean", "similarity")


def log_prior(class_counts: Sequence[int] | None, num_classes: int) -> Tensor:
    """log π with π ∝ count + 1, or zeros where no correction applies.

    Small shards over-predict their largest class. Dividing by a shard's own π corrects that, and reads no other shard.
    A class that the shard has not seen counts as its largest, since its scores rest on nothing and must not be raised.
    """
    if class_counts is None:
        return torch.zeros(num_classes)
    smoothed = torch.tensor(class_counts, dtype=torch.float64) + 1
    return (torch.where(smoothed > 1, smoothed, smoothed.max()) / smoothed.sum()).log().float()
