"""The random streams of the noise."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


class RandomStream:
    """One stream of float64 uniforms on a device. Streams with different keys are independent.

    A CUDA device draws its own. Anywhere else NumPy does: torch's CPU generator has only 32 bits of seed, so among
    many streams two would coincide, and a repeated sample voids the confidence bound.
    """

    def __init__(self, seed: int | Sequence[int], key: tuple[int, ...], device: torch.device) -> None:
        sequence = np.random.SeedSequence(seed, spawn_key=key)
        self.device = device
        self._generator = (
            torch.Generator(device).manual_seed(int(sequence.generate_state(1, np.uint64)[0]))
            if device.type == "cuda"
            else np.random.default_rng(sequence)
        )

    @classmethod
    def from_global_generator(cls, device: torch.device) -> "RandomStream":
        """For training, where torch's generator is a shard's own, or secret in a private step."""
        return cls(torch.randint(2**62, (4,)).tolist(), (), device)

    def uniform(self, *shape: int) -> Tensor:
        if isinstance(self._generator, torch.Generator):
            return torch.rand(shape, dtype=torch.float64, generator=self._generator, device=self.device)
        return torch.from_numpy(self._generator.random(shape))

    def normal(self, *shape: int) -> Tensor:
        if isinstance(self._generator, torch.Generator):
            return torch.randn(shape, dtype=torch.float64, generator=self._generator, device=self.device)
        return torch.from_numpy(self._generator.standard_normal(shape))

    def toss(self, p: float, *shape: int) -> Tensor:
        """Booleans, each true with probability ``p``."""
        return (self.uniform(*shape) < p).to(self.device)

    def below(self, limit: int, count: int) -> Tensor:
        """Whole numbers from 0 to ``limit - 1``."""
        return (self.uniform(count) * limit).long().clamp_(max=limit - 1).to(self.device)

    def heads(self, p: float, size: int) -> Tensor:
        """Where ``size`` independent coins came up heads, in order. Geometric gaps make the cost that of the heads."""
        found, last = [], -1
        while p and last < size - 1:
            expected = (size - last) * p
            gaps = self.uniform(int(expected + 4 * math.sqrt(expected)) + 8).neg_().add_(1).log_().div_(math.log1p(-p))
            found.append(gaps.clamp_(max=size).long().add_(1).cumsum_(0).add_(last))
            last = int(found[-1][-1])
        if not found:
            return torch.empty(0, dtype=torch.long, device=self.device)
        positions = torch.cat(found)
        return positions[: int(torch.searchsorted(positions, size))].to(self.device)
