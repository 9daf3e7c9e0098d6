"""All outside a recipe on which the bits of a fit depend."""

import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from lightning_graphtrust import __version__
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.unlearning.determinism import reproducibly
from lightning_graphtrust.unlearning.store import Document


@cache
def software() -> Document:
    found = {name: version(name) for name in ("torch", "torch-geometric", "lightning", "numpy", "scipy")}
    return found | {"lightning-graphtrust": __version__}


@cache
def processor() -> Document:
    """Its model, and a digest of its arithmetic. Libraries pick their kernels by the model and by variables."""
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        lines = re.findall(r"(?m)^(?:model name|model|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())
        name = ", ".join(dict.fromkeys(lines)) or name
    results = {}
    with reproducibly(threads=1):
        values = (torch.arange(90_000, device="cpu") ** 2 % 10_007).float() / 5_003 - 1
        for rows, inner, columns in ((5, 4, 3), (70, 300, 7), (300, 300, 64)):
            product = values[: rows * inner].view(rows, inner) @ values[-inner * columns :].view(inner, columns)
            results[str(rows)] = torch.cat([product, product.log_softmax(1), product.tanh(), product.sum(0)[None]])
    return {"processor": name, "arithmetic": digest(results)[:16]}
