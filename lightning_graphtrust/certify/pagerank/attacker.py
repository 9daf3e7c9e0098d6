"""A threat model in the user's terms, with ids and files, and its form for one graph."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.certify.pagerank.threat import THREATS, Threat, spanning_edges
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.errors import require, require_choice, require_count


@dataclass(frozen=True, eq=False)
class ThreatModel:
    """The arguments of ``PageRankCertificate`` that describe the attacker.

    Attributes:
        read_pairs: Reads a table of edges as pairs of ids, given the ids that there are.
    """

    threat: str
    strength: int
    global_budget: int | None
    local_budget: int | None
    fragile: Any
    both_directions: bool
    fixed: Any
    read_pairs: Callable[[Any, list[str]], list[tuple[str, str]]]

    def __post_init__(self) -> None:
        require_choice("threat", self.threat, THREATS)
        require_count("strength", self.strength)
        require_count("local_budget", 1 if self.local_budget is None else self.local_budget)
        require_count("global_budget", 0 if self.global_budget is None else self.global_budget, minimum=0)
        require(
            self.fragile is None or (self.fixed is None and self.threat == "remove"),
            "fragile names everything that may flip, present or absent, and all else is fixed. Leave out threat and "
            "fixed.",
        )

    @property
    def level(self) -> int:
        return int(self.strength if self.local_budget is None else self.local_budget)

    @property
    def unit(self) -> str:
        return "attack_strength" if self.local_budget is None else "flips_per_node"

    @property
    def description(self) -> str:
        if self.fragile is not None:
            return "flips entries of the given fragile set"
        fixed = "a fixed spanning tree" if self.fixed is None else "the given fixed ones"
        return f"{'adds any edges or ' * (self.threat == 'add_remove')}removes edges outside {fixed}"

    @property
    def budget_in_words(self) -> str:
        local, total = self.local_budget, self.global_budget
        each = f"attack strength {self.strength}" if local is None else f"{local} flip{'s' * (local != 1)} per node"
        return each if total is None else f"{each}, up to {total:,} flip{'s' * (total != 1)} in all"

    def settings(self) -> dict[str, Any]:
        """As JSON. Edges that were given in memory are left out: they are data, and settings reach loggers."""
        settings = {name: value for name, value in vars(self).items() if name != "read_pairs"}
        for name in ("fragile", "fixed"):
            if isinstance(edges := settings.pop(name), str | os.PathLike | None):
                settings[name] = edges and str(Path(edges).expanduser().resolve())
            elif isinstance(edges, list | tuple) and not edges:
                settings[name] = []
        return settings

    def on(self, graph: Graph, partial: bool = False) -> Threat:
        """At the full budget. A ``partial`` graph, such as an inductive training graph, may lack listed nodes."""
        edge_index, fragile, fixed = graph.edge_index.cpu(), None, None
        if self.fragile is not None:
            fragile = self._rows("fragile", graph, partial)
            fragile = torch.cat([fragile, fragile.flip(0)], 1) if self.both_directions else fragile
        elif self.fixed is not None:
            fixed = self._rows("fixed", graph, partial)
        else:
            fixed = spanning_edges(edge_index, hash_ids(graph.ids, 0, "spanning tree"))
        return self.at(Threat.build(edge_index, graph.num_nodes, 0, fixed, self.threat, fragile), self.level)

    def at(self, threat: Threat, level: int) -> Threat:
        return threat.at_strength(level) if self.local_budget is None else threat.with_budget(level)

    def _rows(self, name: str, graph: Graph, partial: bool) -> Tensor:
        """``[2, edges]`` row numbers, from a table, a list of pairs of ids, or a ``[2, edges]`` tensor of ids."""
        edges, row_of = getattr(self, name), {node: row for row, node in enumerate(graph.ids)}
        require(
            len(row_of) == graph.num_nodes,
            f"{name} names nodes by id, but ids repeat across this graph's snapshots. Certify one snapshot.",
        )
        require(
            not isinstance(edges, str | os.PathLike) or Path(edges).expanduser().exists(),
            f"There is no file {edges}. Set {name} to a table with the two node ids of an edge in each row.",
        )
        if isinstance(edges, Tensor):
            require(edges.dim() == 2 and len(edges) == 2, f"As a tensor, {name} must have the shape [2, edges].")
            edges = edges.T.tolist()
        elif not isinstance(edges, list | tuple):
            edges = self.read_pairs(edges, graph.ids)
        require(
            all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in edges),
            f"{name} must be a file, a DataFrame or a list of pairs of node ids.",
        )
        unknown = next((end for pair in edges for end in pair if str(end) not in row_of), None)
        require(partial or unknown is None, f"{name} names the node {unknown!r}, which the graph does not have.")
        index = torch.tensor([[row_of.get(str(end), -1) for end in pair] for pair in edges], dtype=torch.long)
        return index.view(-1, 2)[(index.view(-1, 2) >= 0).all(1)].T
