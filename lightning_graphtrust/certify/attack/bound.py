"""The ``attack`` section of a result."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from lightning_graphtrust.certify.certifier import Certifier
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.result import CertificateResult
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.errors import require


def attack_section(
    certifier: Certifier,
    result: CertificateResult,
    predictor: Predictor,
    graph: Graph,
    budgets: Sequence[float] | None,
    context: Context,
) -> dict[str, Any]:
    """The accuracy under attack. ``budgets`` are in the unit of the result's radii, and the ranks share them."""
    require(
        (result.weights_digest, result.graph_digest) == (predictor.digest(), graph_digest(graph)),
        "An attack bounds a certificate only for the same weights and graph. Certify these first.",
    )
    require(not graph.is_collection, "The attack is for node classification, not for a collection of graphs.")
    curve, ranks = list(result.certified_accuracy), context.ranks
    counts = isinstance(curve[-1], int)
    require(
        all(0 <= budget < math.inf and not (counts and budget % 1) for budget in budgets or ()),
        f"Each attack budget must be a {'whole ' * counts}number of at least 0, not {budgets}.",
    )
    budgets = [int(budget) if counts else float(budget) for budget in budgets or ()]
    radii = sorted({0, *(budgets or (curve[1], curve[len(curve) // 2], curve[-1]))})
    device = next(predictor.module.parameters(), graph.x).device
    found = {}
    with ranks.together():
        with _with_gradients(device):
            attack = certifier.attack(result, predictor, graph.copy().to(device))
        for radius in progress_bar("Attacking", "budget", context.progress, ranks.share(radii)):
            with _with_gradients(device):
                labels, how = attack(radius)
            found[radius] = int((labels.cpu() == result.labels).sum()) / len(labels), how
    found = {radius: outcome for part in ranks.gather(found) for radius, outcome in part.items()}
    # An attack that fits a smaller budget fits a larger one.
    accuracies = np.minimum.accumulate([found[radius][0] for radius in radii]).tolist()
    return {
        "statement": f"The accuracy of {result.classifier} within the certificate's threat model, "
        f"{found[radii[-1]][1]}. No sound certified accuracy can exceed it.",
        "unit": result.radius_unit,
        "accuracy": dict(zip(map(str, radii), accuracies, strict=True)),
    }


@contextmanager
def _with_gradients(device: torch.device) -> Iterator[None]:
    """Gradients and a fixed seed, wherever the caller is, without disturbing its random generators."""
    without_autocast = torch.autocast(device.type, enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), without_autocast, seeded(0, device):
        yield
