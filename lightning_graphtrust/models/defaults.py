"""The values of the node classifier's settings that the user has left unset."""

import math
from typing import Any

PLAIN: dict[str, Any] = {"arch": "gcn", "hidden_channels": 64, "lr": 0.01, "dropout": 0.5, "weight_decay": 5e-4}
PRIVATE_ARCH = "linear"
LINEAR_CLIP_NORM = 0.3  # Its gradients are at most √2 long, and most are shorter than 1.
_RATES = {"linear": 0.15, "sage": 0.01, "gin": 0.01}  # For 100 steps.


def private_defaults(arch: str, heads: int, steps: int) -> dict[str, Any]:
    """Under DP-Adam, as chosen on Cora's validation nodes at ε = 4.

    Few weights leave little to bury in noise, and the noise regularises enough. The rate falls with the root of the
    steps, so that the weights gather the same noise in all.

    >>> private_defaults("gcn", heads=8, steps=400)
    {'arch': 'gcn', 'hidden_channels': 16, 'lr': 0.01, 'dropout': 0.0, 'weight_decay': 0.0}
    """
    rate = _RATES.get(arch, 0.02) * 10 / math.sqrt(max(steps, 25))
    hidden = heads * math.ceil(16 / heads)
    return {"arch": arch, "hidden_channels": hidden, "lr": float(f"{rate:.2g}"), "dropout": 0.0, "weight_decay": 0.0}
