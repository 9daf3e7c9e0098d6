"""The ``attack`` section of a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_graphtrust.certify.baseline import training_aside
from lightning_graphtrust.certify.certifier import Certifier
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.result import CertificateResult
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.errors import require, require_count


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
    for budget in budgets or ():
        require_count("Each attack budget", budget, minimum=0)
    curve, ranks = list(result.certified_accuracy), context.ranks
    radii = sorted({0, *(budgets or (curve[1], curve[len(curve) // 2], curve[-1]))})
    device = next(predictor.module.parameters(), graph.x).device
    found = {}
    with ranks.together():
        with training_aside(device):
            attack = certifier.attack(result, predictor, graph.copy().to(device))
        for radius in progress_bar("Attacking", "budget", context.progress, ranks.share(radii)):
            with training_aside(device):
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
