"""Opacus' DP optimizer, fed with our clipped sums and with noise from the operating system."""

from collections.abc import Callable

import torch
from opacus.optimizers import DPOptimizerFastGradientClipping
from torch import nn
from torch.optim import Optimizer

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.privacy import randomness
from lightning_graphtrust.privacy.dp_adam.clipping import Gradients
from lightning_graphtrust.privacy.dp_adam.inputs import exact_device


class PrivateOptimizer(DPOptimizerFastGradientClipping):
    """Steps the wrapped optimizer on ``(clipped sum + noise) / denominator``.

    It asks ``clipped_sum`` for the sum and never reads ``.grad``, so nothing that a hook does to the ordinary
    gradients can reach the weights.

    Args:
        noise_multiplier: The noise's standard deviation in clipping norms: the sensitivity times the ledger's ``z``.
        ranks: Each brings the sum over its own subgraphs. The first adds the noise, once, and all take the same step.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        clipped_sum: Callable[[list[nn.Parameter]], Gradients],
        *,
        noise_multiplier: float,
        clip_norm: float,
        denominator: float,
        ranks: Ranks,
    ) -> None:
        super().__init__(
            optimizer, noise_multiplier=noise_multiplier, max_grad_norm=clip_norm, expected_batch_size=denominator
        )
        self._clipped_sum = clipped_sum
        self._ranks = ranks

    def accumulate(self) -> None:
        sums = self._clipped_sum(self.params)
        # A parameter that was frozen mid-run may still hold an ordinary gradient, which the optimizer would apply.
        self.original_optimizer.zero_grad(set_to_none=True)
        for parameter in self.params:
            parameter.summed_grad = sums[parameter] if parameter in sums else torch.zeros_like(parameter)

    def add_noise(self) -> None:
        parameters = self.params
        device = exact_device(parameters[0].device)
        total = torch.cat([parameter.summed_grad.reshape(-1).to(device).double() for parameter in parameters])
        if self._ranks.rank == 0:
            # Opacus would draw from torch's generator, which keeps only 32 bits of its seed.
            noise = randomness.gaussian(total.shape, total.device)
            total.add_(noise, alpha=self.noise_multiplier * self.max_grad_norm)
        parts = self._ranks.sum(total).split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = part.view(parameter.shape).to(parameter.dtype, copy=True).to(parameter.device)
            parameter.summed_grad = None
