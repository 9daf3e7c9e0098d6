"""Taking what a request names out of the stored graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.features import cleared
from lightning_graphtrust.unlearning.store.graph import (
    BORDER,
    INDEX,
    PART,
    ROW,
    Place,
    StoredGraph,
    outer_parts,
    pair_keys,
)

Link = tuple[Place, Place]


@dataclass(frozen=True)
class Erasure:
    """A request by places instead of ids, as the journal keeps it."""

    nodes: list[Place] = field(default_factory=list)
    features: list[Place] = field(default_factory=list)
    edges: list[Link] = field(default_factory=list)

    def apply(self, graph: StoredGraph) -> None:
        """Change the graph in memory, and say so in its ``edits``."""
        gone, blanked = _rows(self.nodes), _rows(self.features)
        cut = _keys([*self.edges, *((second, first) for first, second in self.edges)])
        crossed = {place[0] for first, second in self.edges if first[0] != second[0] for place in (first, second)}
        parts = {part for part, _ in (*self.nodes, *self.features)}
        parts |= {first[0] for first, second in self.edges if first[0] == second[0]}

        graph.edits.parts.update(parts)
        removed: list[str] = []
        for number in parts:
            part = graph.get(PART, number)
            rows = part.tensor(ROW)
            removed += compress(part.ids, torch.isin(rows, gone).tolist())
            part = cleared(part, torch.isin(rows, blanked).nonzero().view(-1))
            part = part.keep_edges(~torch.isin(pair_keys(rows[part.edge_index]), cut))
            graph.set(PART, number, part.subgraph(~torch.isin(rows, gone)))
        for number in graph.plan.assign(removed).unique().tolist():
            index = graph.get(INDEX, number)
            graph.set(INDEX, number, index.subgraph(~torch.isin(index.tensor(ROW), gone)))

        # An edge lies in the borders of both its ends, so each border leads to the others that must change.
        pending, seen = crossed | {part for part, _ in self.nodes}, set[int]()
        while pending:
            seen.add(number := pending.pop())
            border = graph.get(BORDER, number)
            lost = torch.isin(border.edge_index, gone).any(0) | torch.isin(pair_keys(border.edge_index), cut)
            graph.set(BORDER, number, border.keep_edges(~lost))
            others = set(outer_parts(border)[lost].tolist())
            graph.edits.borders.update((number, other) for other in others)
            pending |= others - seen


def existing(graph: StoredGraph, links: Iterable[Link]) -> set[Link]:
    """The pairs of places that an edge joins, in either direction."""
    groups = defaultdict[tuple[str, int], list[Link]](list)
    for first, second in links:
        groups[PART if first[0] == second[0] else BORDER, first[0]].append((first, second))
    found: set[Link] = set()
    for (kind, number), group in groups.items():
        present = torch.isin(_keys(group), _stored_keys(kind, graph.get(kind, number)))
        found.update(link for link, there in zip(group, present.tolist(), strict=True) if there)
    return found


def _stored_keys(kind: str, piece: Graph) -> Tensor:
    if kind == BORDER:
        return pair_keys(piece.edge_index)
    ends = piece.tensor(ROW)[piece.edge_index]
    return pair_keys(torch.cat([ends, ends.flip(0)], dim=1))


def _rows(places: Iterable[Any]) -> Tensor:
    return torch.tensor([row for _, row in places], dtype=torch.long)


def _keys(links: Sequence[Link]) -> Tensor:
    return pair_keys(torch.stack([_rows(link[end] for link in links) for end in (0, 1)]))
