"""Finding out whether a module's loss counts every node alike, which the prior correction presumes."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class LossWatch(TorchFunctionMode):
    """Notes the weight that each class has in the cross-entropies that are computed and differentiated inside.

    Args:
        num_classes: The number of classes.
    """

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self._mass = torch.zeros(num_classes, dtype=torch.float64)

    def is_plain(self, class_counts: list[int]) -> bool:
        """Whether the weights went with these counts. Class weights, a focal loss and resampling all move them."""
        counts = torch.tensor(class_counts, dtype=torch.float64)
        return torch.allclose(self._mass / self._mass.sum(), counts / counts.sum(), rtol=0.02)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        loss = func(*args, **(kwargs or {}))
        if func in (functional.cross_entropy, functional.nll_loss) and loss.requires_grad:
            given = inspect.signature(func).bind(*args, **(kwargs or {})).arguments
            if given["input"].shape[1:] == self._mass.shape:
                loss.register_hook(partial(self._note, given["target"], given.get("weight")))
        return loss

    def _note(self, target: Tensor, weight: Tensor | None, gradient: Tensor) -> None:
        classes = (target.argmax(1) if target.dim() > 1 else target).cpu().long()
        counted = (classes >= 0) & (classes < len(self._mass))
        shares = gradient.cpu().double().expand(len(classes))[counted]
        mass = shares.new_zeros(len(self._mass)).index_add_(0, classes[counted], shares)
        self._mass += mass if weight is None else mass * weight.detach().cpu()
