"""Per-subgraph gradients by one pass per subgraph: slow, but right for any module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_graphtrust.privacy.dp_adam.clipping import Gradients, clip_factors
from lightning_graphtrust.privacy.dp_adam.cut import Cut, Loss
from lightning_graphtrust.privacy.dp_adam.inputs import exact_device


def gradient(loss: Loss, cut: Cut, parameters: Sequence[nn.Parameter], loss_reduction: str) -> Tensor:
    """The gradient of the cut's summed loss, as one float64 vector. Zero if the step returns no loss."""
    with torch.enable_grad():
        value = loss(cut.batch())
    if value is None or not value.requires_grad:
        parts = tuple(torch.zeros_like(parameter) for parameter in parameters)
    else:
        parts = torch.autograd.grad(value, parameters, materialize_grads=True)
    flat = torch.cat([part.to_dense().reshape(-1) for part in parts])
    return flat.to(exact_device(flat.device)).double() * cut.loss_scale(loss_reduction)


def clipped_sum_by_loop(
    loss: Loss, cut: Cut, parameters: Sequence[nn.Parameter], clip_norm: float, loss_reduction: str
) -> Gradients:
    sizes = [parameter.numel() for parameter in parameters]
    total = torch.zeros(sum(sizes), dtype=torch.float64, device=exact_device(cut.subgraph.device))
    for part in cut.parts():
        flat = gradient(loss, part, parameters, loss_reduction)
        factor = clip_factors(flat.norm(), clip_norm)
        if factor > 0:
            total += factor * flat
    return {p: flat.view(p.shape) for p, flat in zip(parameters, total.split(sizes), strict=True)}
