"""Combining the shards' predictions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

AGGREGATES = ("prior", "mean", "similarity")


def log_prior(class_counts: Sequence[int] | None, num_classes: int) -> Tensor:
    """log π with π ∝ count + 1, or zeros where no correction applies."""
    if class_counts is None:
        return torch.zeros(num_classes)
    smoothed = torch.tensor(class_counts, dtype=torch.float64) + 1
    return (smoothed / smoothed.sum()).log().float()


def aggregate(logits: Sequence[Tensor], log_priors: Tensor, weights: Tensor | None = None) -> Tensor:
    """log Σⱼ wⱼ softmax(zⱼ − log πⱼ), from ``[nodes, classes]`` logits per shard and ``[shards, classes]`` priors.

    Small shards over-predict their largest class. Dividing by the shard's own prior corrects that without reading
    any other shard. Without ``weights``, all shards count alike.
    """
    corrected = torch.stack(list(logits)) - log_priors[:, None]
    if weights is not None:
        return (corrected.log_softmax(-1) + weights.to(corrected).log()[:, None, None]).logsumexp(0)
    return corrected.log_softmax(-1).logsumexp(0) - math.log(len(logits))
