"""From one certificate for each target to the number of targets that survive one attack."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.collective.fields import Fields
from lightning_graphtrust.certify.collective.program import Attacker, Change, monotone
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require, require_choice, require_count

KINDS = ("edge_deletions", "feature_additions", "feature_deletions", "feature_changes")
_SLACK = 1e-6  # An optimum that is a whole number may come out just below it.

PerNode = Mapping[str, Tensor | int]


class CollectiveCounts(NamedTuple):
    """One entry for each budget.

    Attributes:
        certified: How many targets keep their prediction under any one attack.
        naive: How many are certified each by itself against the whole budget.
        bound: The upper bound on the number of targets lost, before rounding.
    """

    certified: list[int]
    naive: list[int]
    bound: list[float]


def collective_counts(
    grid: Tensor,
    edge_index: Tensor,
    *,
    kinds: Sequence[str],
    budgets: Sequence[Sequence[int]],
    hops: int,
    num_nodes: int,
    targets: Tensor | None = None,
    edge_hops: int | None = None,
    undirected: bool = True,
    local_budget: PerNode | None = None,
    attackers: int | None = None,
    flippable: PerNode | None = None,
    exact: bool = False,
    time_limit: float = 60.0,
    ranks: Ranks | None = None,
    progress: bool = False,
) -> CollectiveCounts:
    """How many of the targets survive when one attacked graph must serve against them all.

    The classifier must be local: neither it nor its noise may reach beyond ``hops``, as added edges would.

    Args:
        grid: ``[targets, *radii]``: whether a target is certified against that many changes of each kind together.
            Sampled certificates must hold for all targets at once, so divide their ``alpha`` by the number of targets.
        kinds: The grid's axes: edge_deletions, feature_additions, feature_deletions or feature_changes.
        budgets: Each has one total for each kind.
        hops: A target sees the features of the nodes within this many hops.
        targets: The node of each row of ``grid``. By default, all nodes in order.
        edge_hops: It sees the edges with an end within this many hops. The default, ``hops``, is right for a GCN, whose
            outermost degrees matter. One less suffices for mean, sum and attention layers.
        undirected: Whether the two directions of an edge are one change.
        local_budget: By kind, the most changes at each node: of its features, or among its edges.
        attackers: The most nodes that the attacker controls. An edge needs one controlled end.
        flippable: By kind of feature change, how many of each node's features can change in that way.
        exact: Also solve the integer program, for at most ``time_limit`` seconds a budget.
        ranks: The processes that share the budgets.
    """
    ranks, edge_hops = ranks or Ranks(), hops if edge_hops is None else edge_hops
    nodes = np.arange(num_nodes) if targets is None else torch.as_tensor(targets).cpu().numpy()
    cells, totals = _checked(grid, nodes, kinds, budgets, num_nodes)
    require_count("hops", hops, minimum=0)
    require_count("edge_hops", edge_hops, minimum=-1)
    require_count("attackers", attackers or 0, minimum=0)
    require(time_limit > 0, f"time_limit must be positive, not {time_limit!r}.")
    local = _per_node("local_budget", local_budget, kinds, num_nodes)
    capacity = _per_node("flippable", flippable, kinds, num_nodes)
    fields = Fields(torch.as_tensor(edge_index), num_nodes, undirected)

    def change(kind: str) -> Change:
        if kind == "edge_deletions":
            return Change(
                fields.incident(nodes, edge_hops), np.ones(fields.edges.shape[1]), local.get(kind), fields.edges
            )
        return Change(fields.nodes(nodes, hops), capacity.get(kind, np.full(num_nodes, np.inf)), local.get(kind))

    changes = {axis: change(kind) for axis, kind in enumerate(kinds) if totals[:, axis].any()}
    # Budgets that use the same kinds share a model, and go up so that each starts near its solution.
    order = sorted(range(len(totals)), key=lambda row: ((totals[row] > 0).tolist(), totals[row].tolist()))
    found, attacker, built_for = {}, None, None
    with ranks.together():
        for row in progress_bar("Collective", "budget", progress, ranks.share(order)):
            used = totals[row] > 0
            if attacker is None or built_for != used.tolist():
                largest = totals[((totals > 0) == used).all(1)].max(0)[used]
                part = cells[(slice(None), *(slice(None) if use else 0 for use in used))]
                attacker = Attacker(
                    part, [changes[axis] for axis in np.flatnonzero(used).tolist()], largest, attackers, num_nodes
                )
                built_for = used.tolist()
            found[row] = attacker.most_turned(totals[row, used], time_limit if exact else None)
    merged = {row: float(bound) for part in ranks.gather(found) for row, bound in part.items()}
    bounds, naive = [merged[row] for row in range(len(totals))], naive_counts(cells, totals)
    certified = [
        max(alone, len(nodes) - math.floor(bound + _SLACK)) for bound, alone in zip(bounds, naive, strict=True)
    ]
    return CollectiveCounts(certified, naive, bounds)


def naive_counts(grid: np.ndarray, budgets: np.ndarray) -> list[int]:
    grid = monotone(grid)
    return [int(grid[(..., *budget)].sum()) if (budget < grid.shape[1:]).all() else 0 for budget in budgets]


def _checked(
    grid: Tensor, nodes: np.ndarray, kinds: Sequence[str], budgets: Sequence[Sequence[int]], num_nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    require(
        "edge_additions" not in kinds,
        "An added edge can bring any node into any receptive field, so edge_additions have no collective certificate.",
    )
    for kind in kinds:
        require_choice("kinds", kind, KINDS)
    require(kinds and len(set(kinds)) == len(kinds), "kinds must name each axis of the grid once.")
    require(
        nodes.ndim == 1 and nodes.dtype.kind in "iu" and ((nodes >= 0) & (nodes < num_nodes)).all(),
        f"targets must be a vector of row numbers below {num_nodes}.",
    )
    cells = torch.as_tensor(grid).cpu().numpy()
    require(
        cells.dtype == bool and cells.ndim == len(kinds) + 1 and len(cells) == len(nodes) and cells.size,
        f"grid must be boolean, with a row for each of the {len(nodes)} targets and an axis for each kind, "
        f"not {cells.dtype} of shape {list(cells.shape)}.",
    )
    usable = len(budgets) and all(np.shape(budget) == (len(kinds),) for budget in budgets)
    totals = np.asarray(budgets if usable else [-1])
    require(
        totals.dtype.kind in "iu" and (totals >= 0).all(),
        f"budgets must be a list whose items have one whole number of at least 0 for each of {', '.join(kinds)}.",
    )
    return monotone(cells), totals.astype(np.int64)


def _per_node(name: str, values: PerNode | None, kinds: Sequence[str], num_nodes: int) -> dict[str, np.ndarray]:
    limits = {}
    for kind, value in (values or {}).items():
        require_choice(f"Each key of {name}", kind, kinds)
        limit = torch.as_tensor(value).cpu().numpy()
        require(
            limit.shape in ((), (num_nodes,)) and limit.dtype.kind in "iu" and (limit >= 0).all(),
            f"{name}[{kind!r}] must be a whole number of at least 0, or one for each of the {num_nodes} nodes.",
        )
        limits[kind] = np.broadcast_to(limit, num_nodes).astype(float)
    return limits
