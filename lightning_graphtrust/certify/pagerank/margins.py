"""Worst-case margins between a node's class and each rival."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.relaxation import Relaxation, check_size, flow_bounds
from lightning_graphtrust.certify.pagerank.threat import Threat, entries_of
from lightning_graphtrust.certify.pagerank.walk import propagate
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require, require_count

Pair = tuple[int, int]


def pagerank_margins(
    edge_index: Tensor,
    logits: Tensor,
    *,
    damping: float,
    local_budget: Tensor | int,
    fixed_edge_index: Tensor | None,
    threat: str = "remove",
    global_budget: int | None = None,
    fragile_edge_index: Tensor | None = None,
    nodes: Tensor | None = None,
) -> Tensor:
    """How far each node's predicted class stays ahead of all others in ``(1-α)(I-αP)⁻¹ H``, at worst.

    The attacker flips directed entries ``(i, j)`` of the adjacency matrix. A node without out-edges, before or after
    the attack, has a self-loop for as long as it has no other. A prediction is certified if its margin exceeds 1e-9.

    Args:
        logits: ``H``, ``[nodes, classes]``: the scores before propagation, which must not depend on the edges.
        damping: ``α``, the probability that the walk continues.
        local_budget: The most flips in each row ``i``: one number, or one for each node.
        fixed_edge_index: Edges that never change, by convention both directions of a spanning tree.
        threat: ``remove`` makes all other edges fragile, and ``add_remove`` also all absent pairs of two nodes.
        global_budget: The most flips in all. Each node then costs linear programs, and its margin is a lower bound.
        fragile_edge_index: The only entries that may flip, present or absent, in place of ``threat``.
        nodes: The rows to certify, or a mask of them. By default, all.

    Returns:
        ``[nodes]`` float64. Without a global budget, some admissible graph attains each margin.
    """
    logits = checked_logits(logits)
    allowed = Threat.build(edge_index, len(logits), local_budget, fixed_edge_index, threat, fragile_edge_index)
    solver = LocalSolver(allowed, damping)
    rows = torch.arange(len(logits))
    if nodes is not None:
        try:
            rows = rows[torch.as_tensor(nodes).cpu()].view(-1)
        except IndexError as error:
            require(False, f"nodes must be row numbers or a mask of the {len(logits)} nodes ({error}).")
    scores = Scores.of(logits, allowed, damping)
    targets = rows.numpy()
    classes = scores.clean[targets].argmax(1)
    if global_budget is not None:
        require_count("global_budget", global_budget, minimum=0)
        check_size(allowed, len(targets))
    margins, _ = local_margins(solver, scores, targets, classes, Ranks())
    if global_budget is not None:
        margins = global_margins(solver, scores, targets, classes, margins, global_budget, Ranks())
    return torch.from_numpy(margins.min(1))


def checked_logits(logits: Tensor) -> Tensor:
    logits = torch.as_tensor(logits).detach().cpu().double()
    require(
        logits.dim() == 2 and len(logits) and logits.size(1) > 1,
        f"logits must have the shape [nodes, classes] with at least two classes, not {list(logits.shape)}.",
    )
    require(logits.isfinite().all(), "The logits hold NaN or infinite values, so nothing can be certified.")
    return logits


class Scores(NamedTuple):
    """``[nodes, classes]`` before propagation, and after it on the clean graph."""

    logits: np.ndarray
    clean: np.ndarray

    @classmethod
    def of(cls, logits: Tensor, threat: Threat, damping: float) -> "Scores":
        clean = propagate(logits, entries_of(threat.edges, threat.num_nodes), damping)
        return cls(logits.numpy(), clean.numpy())

    def lead(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """How far the rival is ahead, before and after propagation."""
        own, rival = pair
        return self.logits[:, rival] - self.logits[:, own], self.clean[:, rival] - self.clean[:, own]

    def pairs(self, classes: np.ndarray) -> list[Pair]:
        rivals = range(self.logits.shape[1])
        return [(own, rival) for own in np.unique(classes).tolist() for rival in rivals if rival != own]


def local_margins(
    solver: LocalSolver, scores: Scores, targets: np.ndarray, classes: np.ndarray, ranks: Ranks
) -> tuple[np.ndarray, dict[Pair, np.ndarray]]:
    """``[targets, classes]`` worst margins, infinite in a target's own class, and the flips of each class pair."""
    found = {}
    with ranks.together():
        for pair in ranks.share(scores.pairs(classes)):
            worst = solver.maximise(*scores.lead(pair))
            found[pair] = -worst.bound[targets[classes == pair[0]]], worst.flips
    margins, flips = np.full((len(targets), scores.logits.shape[1]), np.inf), {}
    for part in ranks.gather(found):
        for (own, rival), (values, keys) in part.items():
            margins[classes == own, rival], flips[own, rival] = values, keys
    return margins, flips


def global_margins(
    solver: LocalSolver,
    scores: Scores,
    targets: np.ndarray,
    classes: np.ndarray,
    local: np.ndarray,
    global_budget: int,
    ranks: Ranks,
    threshold: float | None = None,
    progress: bool = False,
) -> np.ndarray:
    """The ``local`` margins, raised by the global budget wherever that can change a target's smallest one.

    Args:
        threshold: Solve no more than it takes to tell whether the smallest margin exceeds this.
    """
    margins = local.copy()
    open_rows = np.flatnonzero(local.min(1) <= (np.inf if threshold is None else threshold))
    if not len(open_rows) or global_budget >= solver.threat.budget.sum():
        return margins
    check_size(solver.threat, len(open_rows))
    flows = flow_bounds(solver, targets[open_rows], ranks)
    relaxation, found = Relaxation(solver.threat, solver.damping, global_budget), {}
    with ranks.together():
        for place in progress_bar("Global budget", "node", progress, ranks.share(range(len(open_rows)))):
            row = open_rows[place]
            values, enough = local[row].copy(), np.inf if threshold is None else threshold
            for rival in np.argsort(values)[:-1]:
                if values[rival] > enough:
                    break
                reward, _ = scores.lead((classes[row], rival))
                values[rival] = max(values[rival], -relaxation.maximise(reward, targets[row], flows[place]))
                if threshold is not None and values[rival] <= threshold:
                    break
                enough = min(enough, values[rival])
            found[row] = values
    for part in ranks.gather(found):
        for row, values in part.items():
            margins[row] = values
    return margins
