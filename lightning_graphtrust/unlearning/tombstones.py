"""Keeping forgotten data out of graphs that are loaded from their source again."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import count, islice
from unicodedata import normalize
from zlib import crc32

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.unlearning.store import Document

Tag = Callable[[str], str]


def checksum(x: Tensor, ids: list[str]) -> int:
    """Of each node's features together with its id. It adds up over any partition of the nodes."""
    rows = x.detach().cpu().float().unsqueeze(1).contiguous().numpy()
    return sum(crc32(node.encode(), crc32(row)) for node, row in zip(ids, rows, strict=True))


def spellings(node: str) -> list[str]:
    """The forms under which an id may have been tagged, today's first. Format 1 tagged it as it was spelled."""
    return [node] if node.isascii() else list(dict.fromkeys([id_key(node), normalize("NFD", node), node]))


@dataclass(frozen=True)
class Tombstones:
    """The subjects of all requests so far, and the sizes and :func:`checksum` of the graph that remains."""

    subjects: frozenset[str]
    remaining_nodes: int
    remaining_edges: int
    remaining_checksum: int
    tag: Tag = field(compare=False, repr=False)

    @classmethod
    def of(cls, manifest: Document, tag: Tag) -> Tombstones:
        pieces = manifest["layout"]["parts"] + manifest["layout"]["borders"]
        nodes, edges, total = (sum(piece.get(name, 0) for piece in pieces) for name in ("nodes", "edges", "checksum"))
        return cls(frozenset(manifest["tombstones"]), nodes, edges, total, tag)

    def covers(self, node: str) -> bool:
        """Whether the node, or in a collection the graph, has been forgotten."""
        return any({f"node:{tag}", f"graph:{tag}"} & self.subjects for tag in map(self.tag, spellings(node)))

    def erase(self, graph: Graph, provenance: Provenance | None = None) -> Graph:
        """The graph without what was forgotten. One whose rows cannot be told apart is refused.

        Args:
            graph: A graph to serve.
            provenance: That of its loader, if one is known. It says whether the ids are made-up row numbers.
        """
        if not self.subjects:
            return graph
        numbered = provenance.whole if provenance and provenance.numbered else None
        if numbered is not None or graph.ids == [str(row) for row in range(graph.num_nodes)]:
            column = graph.nodes.get("node_id")
            is_named = numbered is None and column is not None and (provenance or not isinstance(column, Tensor))
            if (ids := self._first_ids(graph if numbered is None else numbered, bool(is_named))) is not None:
                graph = graph.with_nodes(node_id=ids[list(map(int, graph.ids))].to(graph.x.device))
        erased, cleared = erase(graph.with_ids(), self.tag, self.subjects)
        if cleared:
            warn(
                f"The features of {cleared} node(s) were forgotten, so they are served as zeros and not as given. To "
                "take new values in, use `graphtrust update --restore_features ID`, or update(restore_features=...)."
            )
        return erased

    def _first_ids(self, graph: Graph, is_named: bool) -> Tensor | None:
        """Each row's id at the first fit, or None if it is the row's number.

        Row numbers shift when a row is deleted from the source, so they count only if they give the stored graph.
        """
        size = graph.num_nodes
        unmoved = torch.arange(size)
        # The source may have lost the forgotten rows, and so renumbered the others.
        moved = unmoved.new_tensor(list(islice((row for row in count() if not self.covers(str(row))), size)))
        fitting = [(ids, rest) for ids in (unmoved, moved) if (rest := self._remainder(graph, ids)) is not None]
        if len(fitting) == 2 or (graph.x == graph.x[:1]).all():  # The features fit any numbering.
            fitting = [(ids, rest) for ids, rest in fitting if rest.num_edges == self.remaining_edges]
        if len(fitting) == 2 and not torch.equal(fitting[0][1].edge_index, fitting[1][1].edge_index):
            fitting = []
        require(
            fitting or is_named,
            "This graph's ids are only row numbers, and its rows are not those of the first fit, with or without the "
            "forgotten ones. A request could then hit another node, or miss its own. Give the graph a `node_id`: a "
            "list of texts that has, for each node of the first fit, its id or row number there.",
        )
        return moved if fitting and fitting[0][0] is moved else None

    def _remainder(self, graph: Graph, ids: Tensor) -> Graph | None:
        """What is left under these ids, if it has the stored features. Rows may have been added at the end."""
        rest, _ = erase(graph.with_nodes(node_id=ids.to(graph.x.device)), self.tag, self.subjects)
        rest = rest.subgraph(torch.arange(min(rest.num_nodes, self.remaining_nodes)))
        return rest if checksum(rest.x, rest.ids) == self.remaining_checksum else None


def erase(graph: Graph, tag: Tag, subjects: Collection[str]) -> tuple[Graph, int]:
    """The graph without the subjects, and the number of its nodes whose features had to be set to zero."""
    named = {each: number for number, each in enumerate({each for s in subjects for each in s.split(":")[1:]}, start=1)}
    numbers, same = {}, list(range(len(named) + 1))
    for node in set(graph.ids):
        found = [named[each] for each in map(tag, spellings(node)) if each in named]
        numbers[node] = found[0] if found else 0  # 0 if no subject names the row.
        for other in found[1:]:
            same[other] = found[0]
    number = graph.edge_index.new_tensor([same[numbers[node]] for node in graph.ids])
    keys: dict[str, list[int]] = {"node": [], "feature": [], "edge": []}
    for kind, *tags in (subject.split(":") for subject in subjects):
        first, last = same[named[tags[0]]], same[named[tags[-1]]]
        keys.get(kind, keys["node"]).extend([first << 32 | last, last << 32 | first] if kind == "edge" else [first])
    gone, cleared = torch.isin(number, number.new_tensor(keys["node"])), 0
    if keys["edge"]:
        source, target = number[graph.edge_index]
        graph = graph.keep_edges(~torch.isin(source << 32 | target, number.new_tensor(keys["edge"])))
    if keys["feature"]:
        blanked = (torch.isin(number, number.new_tensor(keys["feature"])) & ~gone).nonzero().view(-1)
        cleared = sum(bool(row.any()) for row in graph.x[blanked])
        graph = graph.with_nodes(x=graph.x.index_fill(0, blanked, 0))
    return graph.subgraph(~gone) if gone.any() else graph, cleared
