"""The collective certificate on top of smoothing's grids."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.certifier import tested, weighs_by_graph
from lightning_graphtrust.certify.collective.counts import KINDS, collective_counts, naive_counts
from lightning_graphtrust.certify.collective.fields import FieldsTooLarge
from lightning_graphtrust.certify.collective.locality import Reach, checked_reach
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.pagerank.layer import pagerank_layers
from lightning_graphtrust.certify.smoothing.bounds import VoteBounds
from lightning_graphtrust.certify.smoothing.noise import Noise, nonzero_cells
from lightning_graphtrust.certify.smoothing.result import VoteTest
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require, require_choice, require_count, warn

_BUDGETS = (0, *(2**power for power in range(9)))


@dataclass(frozen=True)
class CollectiveOptions:
    """``SmoothingCertificate``'s arguments that start with ``collective_``."""

    budgets: list[int] | None = None
    kinds: list[str] | None = None
    local_budget: int | None = None
    attackers: int | None = None
    exact: bool = False
    time_limit: float = 60.0
    hops: int | None = None

    def __post_init__(self) -> None:
        for name in ("budgets", "kinds"):
            value = getattr(self, name)
            require(
                value is None or (isinstance(value, list | tuple) and value),
                f"collective_{name} must be a list with at least one item, not {value!r}.",
            )
        for budget in self.budgets or ():
            require_count("Each of collective_budgets", budget, minimum=0)
        for kind in self.kinds or ():
            require_choice("Each of collective_kinds", kind, (*KINDS, "edge_additions"))
        for name in ("local_budget", "attackers", "hops"):
            require_count(f"collective_{name}", getattr(self, name) or 0, minimum=0)
        require(self.time_limit > 0, f"collective_time_limit must be positive, not {self.time_limit!r}.")


def certify_collectively(
    options: CollectiveOptions,
    predictor: Predictor,
    graph: Graph,
    test: VoteTest,
    bounds: VoteBounds,
    alpha: float,
    context: Context,
) -> dict[str, Any]:
    """The ``collective`` section of a result. Where the vote is not local, it holds the naive count and says why.

    Args:
        test: The test of each test node's vote, at a confidence that holds for all of them together.
        bounds: What it found.
        alpha: The probability that any of those bounds is wrong.
    """
    ranks, noise, kinds = context.ranks, test.noise, list(dict.fromkeys(options.kinds or test.noise.kinds[:1]))
    budgets = sorted({int(budget) for budget in options.budgets or _BUDGETS})
    totals, nodes = [[budget] * len(kinds) for budget in budgets], tested(predictor, graph).nonzero().view(-1)
    cells = bounds.grid(noise.channels, {kind: min(test.reach[kind], budgets[-1]) for kind in kinds})
    certified = naive = naive_counts(cells, np.array(totals))
    with ranks.together():
        found = _reach_or_obstacle(predictor, graph, nodes, noise, kinds, options.hops) if ranks.leads else ""
    found = ranks.broadcast(found)
    seen, obstacle = (found, None) if isinstance(found, Reach) else (None, found)
    try:
        if seen:
            certified = collective_counts(
                torch.from_numpy(cells),
                graph.edge_index.cpu(),
                kinds=kinds,
                budgets=totals,
                hops=seen.hops,
                edge_hops=seen.edge_hops,
                num_nodes=graph.num_nodes,
                targets=nodes,
                undirected=noise.undirected,
                local_budget=None if options.local_budget is None else dict.fromkeys(kinds, options.local_budget),
                attackers=options.attackers,
                flippable=_flippable(graph, kinds),
                exact=options.exact,
                time_limit=options.time_limit,
                ranks=ranks,
                progress=context.progress,
            ).certified
    except FieldsTooLarge as error:
        seen, obstacle = None, str(error)
    if obstacle:
        warn(f"The collective certificate falls back to the naive count, because {obstacle}.")
    return {
        "statement": _statement(options, kinds, alpha, len(nodes), seen, obstacle, "snapshot" in graph.nodes),
        "unit": "_and_".join(kinds),
        "budgets": budgets,
        "certified_ratio": [count / len(nodes) for count in certified],
        "naive_ratio": [count / len(nodes) for count in naive],
        "method": "naive" if obstacle else "milp" if options.exact else "lp",
        "receptive_field": seen and seen._asdict(),
    }


def _reach_or_obstacle(
    predictor: Predictor, graph: Graph, nodes: Tensor, noise: Noise, kinds: list[str], hops: int | None
) -> Reach | str:
    if noise.edge_noise[0] or "edge_additions" in kinds:
        return "added edges, the noise's or the attacker's, can bring any node into any receptive field"
    if graph.is_hetero:
        return "its program counts one edge between two nodes, and HeteroData may have one of each type"
    if pagerank_layers(predictor.module):
        return "exact PageRank propagation sees the whole graph"
    if weighs_by_graph(predictor):
        return "the ensemble weighs its shards by the whole graph"
    try:
        return checked_reach(predictor, graph, nodes.numpy(), kinds, hops) or (
            "the model's scores changed with edges or features outside the field that was expected of it (if it is "
            "local but passes messages without PyG's layers, set collective_hops)"
        )
    except FieldsTooLarge as error:
        return str(error)


def _flippable(graph: Graph, kinds: list[str]) -> dict[str, Tensor]:
    width = graph.x.shape[1:].numel()
    present = (nonzero_cells(graph.x)[0].cpu() // width).bincount(minlength=graph.num_nodes)
    absent = width - present
    return {kind: absent if kind == "feature_additions" else present for kind in kinds if kind.startswith("feature")}


def _statement(
    options: CollectiveOptions,
    kinds: list[str],
    alpha: float,
    count: int,
    seen: Reach | None,
    obstacle: str | None,
    has_snapshots: bool,
) -> str:
    changes = " and as many ".join(kind.replace("_", " ") for kind in kinds)
    opening = f"With confidence {1 - alpha:.10g} for all {count:,} test nodes together, at least this share of them"
    if seen is None:
        return (
            f"{opening} keep their vote under any attack with the budget's {changes}. This is the naive count of nodes "
            f"that are certified one by one, because {obstacle}."
        )
    limits = [
        f"at most {options.local_budget} of a kind at each node" * (options.local_budget is not None),
        f"at no more than {options.attackers} nodes" * (options.attackers is not None),
        "where a node counts once for each snapshot that it is attacked in"
        * (options.attackers is not None and has_snapshots),
    ]
    attack = ", ".join(filter(None, [changes, *limits]))
    return (
        f"{opening} keep their vote under any one attack with the budget's {attack}, "
        f"given that the model looks {seen.hops} hops far. It does not say which nodes, nor that they are correct."
    )
