"""The sum that is released. One undirected edge moves it by at most 1."""

import torch
from torch import Tensor
from torch.nn import functional

from lightning_graphtrust.privacy import randomness

COUNT = 0.3  # The part of a vote that counts the voter.
_CHUNK = 2**22  # Entries of votes that are held at once.


def pairs_of(edge_index: Tensor, num_nodes: int) -> Tensor:
    """``[2, pairs]``: each two linked nodes once, whatever the direction and however often the edge is listed."""
    low, high = edge_index.cpu().sort(0).values
    keys = (low * num_nodes + high)[low != high].unique()
    return torch.stack([keys // num_nodes, keys % num_nodes])


def summed_votes(beliefs: Tensor, known: Tensor, pairs: Tensor) -> Tensor:
    """``[nodes, classes + 1]``. Nothing in one pair's two votes depends on another pair.

    Args:
        beliefs: ``[nodes, classes]`` probabilities in float64, computed without edges.
        known: The class of each training node, and -1 elsewhere. Training nodes speak, and do not listen.
        pairs: From :func:`pairs_of`.
    """
    nodes, classes = beliefs.shape
    said = torch.where(known[:, None] >= 0, functional.one_hot(known.clamp(min=0), classes).double(), beliefs)
    need, certainty = (1.01 - beliefs.square().sum(1)) * (known < 0), said.square().sum(1)
    sums = beliefs.new_zeros(nodes, classes + 1)
    for one, other in pairs.split(max(1, _CHUNK // classes), dim=1):
        wanted = torch.stack([need[one] * certainty[other], need[other] * certainty[one]])
        for listener, speaker, weight in zip((one, other), (other, one), _unit(wanted, 0), strict=True):
            news = _unit(said[speaker] - (beliefs[listener] + 1 / classes) / 2, 1) * (1 - COUNT**2) ** 0.5
            sums.index_add_(0, listener, weight[:, None] * functional.pad(news, (0, 1), value=COUNT))
    return sums


def noisy_votes(beliefs: Tensor, known: Tensor, pairs: Tensor, sigma: float) -> Tensor:
    """Every row gets noise, that of an isolated node too."""
    sums = summed_votes(beliefs, known, pairs)
    return sums + sigma * randomness.gaussian(sums.shape, None)


def _unit(vectors: Tensor, dim: int) -> Tensor:
    return functional.normalize(vectors, dim=dim) * (1 - 1e-9)  # The norm is 1 only up to rounding.
