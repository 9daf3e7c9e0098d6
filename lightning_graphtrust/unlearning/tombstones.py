"""Keeping forgotten data out of graphs that are loaded from their source again."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.errors import warn

Tag = Callable[[str], str]


def checksum(x: Tensor, ids: list[str]) -> int:
    """Of each node's features together with its id. It adds up over any partition of the nodes."""
    rows = x.detach().cpu().float().unsqueeze(1).contiguous().numpy()
    return sum(crc32(node.encode(), crc32(row)) for node, row in zip(ids, rows, strict=True))


@dataclass(frozen=True)
class Tombstones:
    """The subjects of all requests so far, and the size and :func:`checksum` of the graph that remains."""

    subjects: frozenset[str]
    remaining_nodes: int
    remaining_checksum: int
    tag: Tag = field(compare=False, repr=False)

    @classmethod
    def of(cls, manifest: dict[str, Any], tag: Tag) -> "Tombstones":
        size, total = (sum(part[name] for part in manifest["layout"]["parts"]) for name in ("nodes", "checksum"))
        return cls(frozenset(manifest["tombstones"]), size, total, tag)

    def covers(self, node: str) -> bool:
        return f"node:{self.tag(node)}" in self.subjects

    def erase(self, graph: Graph) -> Graph:
        """Row numbers shift when a row is deleted from the source, so the features decide whether they are the ids."""
        if not self.subjects:
            return graph
        erased = erase(graph.with_ids(), self.tag, self.subjects)
        if graph.ids != [str(row) for row in range(graph.num_nodes)] or self._is_what_remains(erased):
            return erased
        # The source may have lost the forgotten rows, and so renumbered the others.
        first_rows = islice((row for row in map(str, count()) if not self.covers(row)), graph.num_nodes)
        renumbered = erase(graph.with_nodes(node_id=list(first_rows)), self.tag, self.subjects)
        if self._is_what_remains(renumbered):
            if "node_id" in graph.nodes and (graph.x == graph.x[:1]).all():  # Equal features fit any numbering.
                warn("This graph's ids are taken for the first fit's. If rows were deleted, give it their old node_id.")
                return erased
            return replace(renumbered, nodes=graph.nodes | {"x": renumbered.x})
        if "node_id" in graph.nodes:
            return erased
        warn("This graph has no node_id and is not the one that was fitted, so forgotten data cannot be found in it.")
        return graph

    def _is_what_remains(self, graph: Graph) -> bool:
        """Rows may have been added at the end."""
        size = self.remaining_nodes
        return checksum(graph.x[:size], graph.ids[:size]) == self.remaining_checksum


def erase(graph: Graph, tag: Tag, subjects: Collection[str]) -> Graph:
    """The graph without the subjects: nodes with their edges, both directions of edges, and features set to zero."""
    named = {each: number for number, each in enumerate({each for s in subjects for each in s.split(":")[1:]}, start=1)}
    numbers = {node: named.get(tag(node), 0) for node in set(graph.ids)}
    number = graph.edge_index.new_tensor([numbers[node] for node in graph.ids])  # 0 if no subject names the row.
    found: dict[str, list[int]] = {"node": [], "feature": [], "edge": []}
    for kind, *tags in (subject.split(":") for subject in subjects):
        first, last = named[tags[0]], named[tags[-1]]
        found[kind] += [first << 32 | last, last << 32 | first] if kind == "edge" else [first]
    if found["edge"]:
        source, target = number[graph.edge_index]
        graph = graph.keep_edges(~torch.isin(source << 32 | target, number.new_tensor(found["edge"])))
    if found["feature"]:
        blanked = torch.isin(number, number.new_tensor(found["feature"])).nonzero().view(-1)
        graph = graph.with_nodes(x=graph.x.index_fill(0, blanked, 0))
    return graph.subgraph(~torch.isin(number, number.new_tensor(found["node"]))) if found["node"] else graph
