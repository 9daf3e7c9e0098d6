"""From margins to a verdict and a radius for each node."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.margins import Pair, Scores, checked_logits, global_margins, local_margins
from lightning_graphtrust.certify.pagerank.threat import Threat
from lightning_graphtrust.certify.pagerank.walk import EXACT
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks

_SMALLEST_MARGIN = 1e-9
_MOST_LEVELS = 12


class Decision(NamedTuple):
    """One row for each node, though only the targets are decided. A tie on the clean graph is an abstention."""

    label: Tensor
    probabilities: Tensor
    radius: Tensor
    details: dict[str, Tensor]
    flips: dict[Pair, np.ndarray]


def safety_margin(logits: Tensor) -> float:
    """What a margin must exceed for the served scores, rounded to the type of ``logits``, to show it too."""
    rounding = 8 * torch.finfo(logits.dtype).eps + 2 * EXACT
    return _SMALLEST_MARGIN + rounding * (float(logits.abs().max()) + math.log(logits.size(1)))


def decide(
    logits: Tensor,
    damping: float,
    threat_at: Callable[[int], Threat],
    level: int,
    global_budget: int | None,
    targets: np.ndarray,
    ranks: Ranks,
    progress: bool,
) -> Decision:
    """Certify at ``level``, then find the largest lower level for the nodes that fail, by the local budgets alone."""
    solver = LocalSolver(threat_at(level), damping)
    scores, needed = Scores.of(checked_logits(logits), solver.threat, damping), safety_margin(logits)
    n, label = len(logits), scores.clean.argmax(1)
    top = np.sort(scores.clean, 1)[:, -2:]
    radius = np.where(top[:, 1] - top[:, 0] > needed, 0, -1)
    classes, answered = label[targets], radius[targets] == 0

    local, flips = local_margins(solver, scores, targets, classes, ranks)
    margins, rival = local.copy(), local.argmin(1)
    affordable = {pair: keys for pair, keys in flips.items() if global_budget is None or len(keys) <= global_budget}
    pairs = list(zip(classes.tolist(), rival.tolist(), strict=True))
    attacked = answered & (local.min(1) < -needed) & np.array([pair in affordable for pair in pairs])
    if global_budget is not None:
        rest = answered & ~attacked
        arguments = (targets[rest], classes[rest], local[rest], global_budget, ranks, needed, progress)
        margins[rest] = global_margins(solver, scores, *arguments)
    certified = answered & (margins.min(1) > needed)
    radius[targets[certified]] = level

    lower = np.unique(np.linspace(level, 1, _MOST_LEVELS).round().astype(int))[-2::-1]
    budget = solver.threat.budget
    for weaker in progress_bar("Weaker attacks", "level", progress, lower):
        failing, threat = targets[radius[targets] == 0], threat_at(int(weaker))
        if len(failing) and not np.array_equal(threat.budget, budget):
            found, _ = local_margins(LocalSolver(threat, damping), scores, failing, label[failing], ranks)
            radius[failing[found.min(1) > needed]], budget = weaker, threat.budget

    def column(values: np.ndarray) -> Tensor:
        whole = np.zeros(n, values.dtype)
        whole[targets] = values
        return torch.from_numpy(whole)

    details = {"certified": certified, "worst_margin": margins.min(1), "rival": margins.argmin(1), "attacked": attacked}
    return Decision(
        torch.from_numpy(np.where(radius < 0, -1, label)),
        torch.from_numpy(scores.clean).softmax(1).float(),
        torch.from_numpy(radius),
        {name: column(values) for name, values in details.items()},
        {pair: flips[pair] for pair, failed in zip(pairs, attacked, strict=True) if failed},
    )
