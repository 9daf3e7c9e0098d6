"""Spectral histograms of a block of normalised graphs: smoothed from Chebyshev moments, or binned exactly."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.embed.batch import Block

_NUDGE = 1e-7  # Eigenvalue 0 lies on the edge of a bin, and rounding must not choose its side.


def trace_moments(block: Block, count: int, probes: int | None, seed: int) -> Tensor:
    """``[graphs, count]``: tr T_k(S) / n. A graph with more nodes than ``probes`` gets an estimate from ±1 vectors."""

    def inner(first: Tensor, second: Tensor) -> Tensor:
        return block.total(torch.linalg.vecdot(first, second)[:, None])[:, 0]

    if probes is None or block.largest <= probes:
        return sum(_moments(block, start, count, inner) for start in block.identity()) / block.sizes
    # A graph's probes are the first n rows of one stream, so they do not depend on its batch.
    signs = torch.from_numpy(np.random.default_rng(seed).random((block.largest, probes)) < 0.5).to(block.device)
    probed = (block.sizes > probes)[block.owner]
    moments, done = block.sizes.new_zeros(len(block.graphs), count), 0
    for unit in block.identity(probes):
        part = signs[block.local, done : done + unit.size(1)].double()
        moments += _moments(block, torch.where(probed, (2 * part - 1) / probes**0.5, unit), count, inner)
        done += unit.size(1)
    return moments / block.sizes


def signal_moments(block: Block, signals: Tensor, pairs: Tensor, count: int) -> Tensor:
    """``[graphs, pairs, count]``: xᵀ T_k(S) y for the columns of ``signals`` that ``[2, pairs]`` names."""
    if pairs.size(1) == signals.size(1):  # Each signal with itself.
        return _moments(block, signals, count, lambda first, second: block.total(first * second))
    vectors = [signals, block.matrix @ signals]
    while len(vectors) <= count // 2:
        vectors.append(torch.addmm(vectors[-2], block.matrix, vectors[-1], beta=-1, alpha=2))
    padded = signals.new_zeros(len(vectors), len(block.graphs) * block.largest, signals.size(1))
    padded = padded.index_copy_(1, block.owner * block.largest + block.local, torch.stack(vectors))
    padded = padded.unflatten(1, (-1, block.largest))
    even, odd = padded.mT @ padded, padded[:-1].mT @ padded[1:]
    moments = signals.new_empty(2 * len(vectors) - 1, len(block.graphs), pairs.size(1))
    moments[::2], moments[1::2] = ((2 * grams - grams[0])[..., pairs[0], pairs[1]] for grams in (even, odd))
    return moments[:count].permute(1, 2, 0)


def _moments(block: Block, start: Tensor, count: int, inner: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Each product gives two moments, since T_2k = 2 T_k² − T_0 and T_2k+1 = 2 T_k T_k+1 − T_1."""
    previous, current = start, block.matrix @ start
    moments = [inner(start, start), inner(start, current)]
    while len(moments) < count:
        moments.append(2 * inner(current, current) - moments[0])
        if len(moments) < count:
            previous, current = current, torch.addmm(previous, block.matrix, current, beta=-1, alpha=2)
            moments.append(2 * inner(previous, current) - moments[1])
    return torch.stack(moments[:count], dim=-1)


def hard_histograms(block: Block, signals: Tensor, pairs: Tensor, bins: int) -> Tensor:
    """``[graphs, 1 + pairs, bins]``, the DOS first. The graphs must have equal sizes: padding adds eigenvalues."""
    values, vectors = torch.linalg.eigh(block.dense())
    projections = vectors.mT @ signals.reshape(*values.shape, signals.size(1))
    uniform = torch.full_like(values, 1 / block.largest)[..., None]
    weights = torch.cat([uniform, projections[..., pairs[0]] * projections[..., pairs[1]]], dim=2)
    chosen = ((values + 1) * bins / 2 + _NUDGE).floor().long().clamp(0, bins - 1)
    return weights.mT @ torch.nn.functional.one_hot(chosen, bins).double()


def smoothing_matrix(count: int, bins: int) -> np.ndarray:
    """``[count, bins]``: from moments to a histogram, with Jackson's damping, which keeps a density non-negative."""
    k, step = np.arange(1, count)[:, None], np.pi / (count + 1)
    damping = ((count - k + 1) * np.cos(k * step) + np.sin(k * step) / np.tan(step)) / (count + 1)
    angles = np.arccos(np.linspace(-1, 1, bins + 1))
    return np.asarray(-np.diff(np.vstack([angles, 2 * damping * np.sin(k * angles) / k]), axis=1) / np.pi)


def bin_centres(bins: int) -> np.ndarray:
    return np.arange(1 - bins, bins, 2) / bins


def aggregate_matrix(bins: int, aggregates: int) -> np.ndarray:
    """``[bins, bins + 2 aggregates]``: the bins themselves, Chebyshev polynomials, powers and negative powers.

    Negative powers are those of ``bins · centre``, which is at least 1 in size. Those of the centre reach 1e84.
    """
    centres, powers = bin_centres(bins)[:, None], np.arange(1, aggregates // 2 + 1)
    chebyshev = np.cos(np.arange(aggregates) * np.arccos(centres))
    return np.hstack([np.eye(bins), chebyshev, centres**powers, (bins * centres) ** -powers])


def aggregate_names(bins: int, aggregates: int) -> list[str]:
    powers = range(1, aggregates // 2 + 1)
    return [
        *(f"bin{number}" for number in range(bins)),
        *(f"chebyshev{number}" for number in range(aggregates)),
        *(f"power{sign * power}" for sign in (1, -1) for power in powers),
    ]
