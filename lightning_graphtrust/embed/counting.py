"""Homomorphism densities t(F, G) = hom(F, G) / nᵐ. Each component of a pattern is counted in the cheapest way."""

from collections.abc import Sequence
from functools import lru_cache

import networkx as nx
import numpy as np
import torch

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.embed.elimination import Elimination
from lightning_graphtrust.embed.forests import Forests, find_apex
from lightning_graphtrust.embed.patterns import Pattern
from lightning_graphtrust.errors import require

_MOST_AXES = 24  # Torch's limit on a GPU, less the batch.
_APEX_COLUMNS = 64


class _Plan:
    """``components`` lists, for each pattern, the counter and the column of each component that has an edge."""

    def __init__(self, patterns: tuple[Pattern, ...]) -> None:
        self.trees, self.apexes = Forests(with_apex=False), Forests(with_apex=True)
        self.general: list[Elimination] = []
        self.owners: list[int] = []  # The pattern of each elimination.
        self.components = [
            [
                self._add(graph.subgraph(nodes).copy(), number)
                for nodes in nx.connected_components(graph)
                if len(nodes) > 1
            ]
            for number, graph in enumerate(pattern.to_networkx() for pattern in patterns)
        ]

    def _add(self, graph: nx.Graph, owner: int) -> tuple[int, int]:
        if nx.is_tree(graph):
            return 0, self.trees.add(graph)
        if (apex := find_apex(graph)) is not None:
            return 1, self.apexes.add(graph, apex)
        degeneracy = max(nx.core_number(graph).values())  # At most the treewidth, and quick to find.
        require(
            degeneracy < _MOST_AXES, f"Pattern {owner} has a treewidth of {degeneracy} or more. No memory holds that."
        )
        self.general.append(Elimination(graph))
        self.owners.append(owner)
        require(self.general[-1].rank <= _MOST_AXES, f"The treewidth of pattern {owner} is too high for any memory.")
        return 2, len(self.general) - 1


_plan = lru_cache(maxsize=16)(_Plan)


def densities(
    batch: GraphBatch, patterns: Sequence[Pattern], device: torch.device, progress: bool = False
) -> np.ndarray:
    """``[graphs, patterns]`` in float64, of simple graphs. Counts would overflow, so each step divides by n."""
    plan = _plan(tuple(patterns))
    _require_room(batch, plan, len(patterns), device)
    rank = max([1 + bool(plan.apexes.roots), *(each.rank for each in plan.general)])
    counted = [np.empty((len(batch), len(each))) for each in (plan.trees.roots, plan.apexes.roots, plan.general)]
    for block in batch.blocks(lambda size: size ** (rank - 1), device, progress=progress):
        for found, forests in zip(counted, (plan.trees, plan.apexes), strict=False):
            if forests.roots:
                found[block.graphs] = forests.densities(block).cpu().numpy()
        if plan.general:
            dense = block.dense()
            columns = [elimination.densities(dense, block.sizes) for elimination in plan.general]
            counted[2][block.graphs] = torch.stack(columns, dim=1).cpu().numpy()
    result = np.ones((len(batch), len(patterns)))
    for number, components in enumerate(plan.components):
        for counter, column in components:
            result[:, number] *= counted[counter][:, column]
    return result


def _require_room(batch: GraphBatch, plan: _Plan, count: int, device: torch.device) -> None:
    """This looks only at the numbers of nodes, so a refusal says nothing about any edge."""
    require_memory(24 * len(batch) * count, f"{count:,} densities of {len(batch):,} graphs", "Use fewer patterns.")
    largest = int(batch.sizes.argmax())
    size, where = float(batch.sizes[largest]), f"in graph {batch.names[largest]} ({batch.sizes[largest]:,} nodes)"
    needs = [(8 * size * (len(plan.trees.subtrees) + _APEX_COLUMNS * len(plan.apexes.subtrees)), "the patterns")]
    for owner, each in zip(plan.owners, plan.general, strict=True):
        needs.append((8 * each.held * size**each.rank, f"pattern {owner}"))
    num_bytes, what = max(needs)
    advice = "Use fewer patterns, a lower treewidth or smaller graphs."
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
        require(num_bytes <= free, f"Counting {what} {where} would take {num_bytes / 1e9:,.1f} GB of the GPU. {advice}")
    else:
        require_memory(num_bytes, f"Counting {what} {where}", advice)
