"""Keeping forgotten data out of graphs that are loaded from their source again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import count
from zlib import crc32

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import OF_GRAPH
from lightning_graphtrust.core.graph.features import cleared, feature_columns, hash_rows
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.store.tags import Tag, spellings


def checksum(x: Tensor, ids: list[str], sparse: bool | None = None) -> int:
    """Of each node's features together with its id. It adds up over any partition of the nodes.

    A node adds the CRC-32 of its row followed by its id. The row is float32 or, in a sparse store, its ``hash_rows``.
    """
    rows = hash_rows(x) if (x.is_sparse if sparse is None else sparse) else x.detach().cpu().to_dense().float()
    pairs = zip(ids, rows.unsqueeze(1).contiguous().numpy(), strict=True)
    return sum(crc32(node.encode(), crc32(row)) for node, row in pairs)


@dataclass(frozen=True)
class Tombstones:
    """The subjects of all requests so far, and the sizes and :func:`checksum` of the graph that remains."""

    subjects: frozenset[str]
    remaining_nodes: int
    remaining_edges: int
    remaining_checksum: int
    sparse: bool
    tag: Tag = field(compare=False, repr=False)

    @classmethod
    def of(cls, manifest: Document, tag: Tag) -> Tombstones:
        pieces = manifest["layout"]["parts"] + manifest["layout"]["borders"]
        nodes, edges, total = (sum(piece.get(name, 0) for piece in pieces) for name in ("nodes", "edges", "checksum"))
        return cls(frozenset(manifest["tombstones"]), nodes, edges, total, "sparse" in pieces[0], tag)

    def covers(self, node: str) -> bool:
        """Whether the node, or in a collection the graph, has been forgotten."""
        return any({f"node:{tag}", f"graph:{tag}"} & self.subjects for tag in map(self.tag, spellings(node)))

    def erase(self, graph: Graph, provenance: Provenance | None = None, strict: bool = False) -> Graph:
        """The graph without what was forgotten. One whose rows cannot be told apart is refused.

        Args:
            graph: A graph or a collection to serve.
            provenance: That of its loader, if one is known. It says whether the ids are made-up row numbers.
            strict: Refuse a collection without ids too, since it is to be trained on.
        """
        if not self.subjects:
            return graph
        if graph.is_collection:  # Without ids none can be recognised, and none can change another's prediction.
            if OF_GRAPH + "graph_id" not in graph.nodes or (provenance and provenance.numbered):
                require(not strict, "Without `graph_id`, the forgotten graphs cannot be found in this collection.")
                return graph
            return graph.subgraph(~graph.units.new_tensor(list(map(self.covers, graph.graph_ids))).bool()[graph.units])
        erased, zeroed = erase(self._identified(graph, provenance), self.tag, self.subjects)
        if zeroed:
            warn(
                f"The features of {zeroed} node(s) were forgotten, so they count as zeros and not as given. To take "
                "new values in, use `graphtrust update --restore_features ID`, or update(restore_features=...)."
            )
        return erased

    def _identified(self, graph: Graph, provenance: Provenance | None) -> Graph:
        """With each row's id at the first fit.

        Row numbers shift when a row is deleted from the source, so they count only if they give the stored graph.
        """
        is_numbered = bool(provenance and provenance.numbered)
        source = provenance.whole if provenance and is_numbered and provenance.whole else graph
        moved = self._renumbered(source)
        if moved is None:
            return graph
        fitting = [(ids, rest) for ids in (source.ids, moved) if (rest := self._remainder(source, ids)) is not None]
        if len(fitting) == 2 or (fitting and len(hash_rows(source.x).unique()) == 1):  # Any numbering fits these.
            fitting = [(ids, rest) for ids, rest in fitting if rest.num_edges == self.remaining_edges]
        if len(fitting) == 2 and not torch.equal(fitting[0][1].edge_index, fitting[1][1].edge_index):
            fitting = []
        column = None if is_numbered or graph.is_hetero else graph.nodes.get("node_id")
        is_named = column is not None and (provenance is not None or not isinstance(column, Tensor))
        require(
            fitting or is_named,
            "This graph's ids are only row numbers, and its rows are not those of the first fit, with or without the "
            "forgotten ones. A request could then hit another node, or miss its own. Give the graph a `node_id`: a "
            "list of texts that has, for each node of the first fit, its id or row number there.",
        )
        if len(fitting) == 2 and moved != source.ids and not is_named:
            warn(
                "The forgotten rows were this graph's last, and the rows now in their place are taken for them. If "
                "those are new nodes, give the graph a `node_id`."
            )
        if not fitting or fitting[0][0] is not moved:
            return graph.with_ids()
        ids = list(map(dict(zip(source.ids, moved, strict=True)).get, graph.ids))
        is_text = not isinstance(graph.with_ids().nodes["node_id"], Tensor)
        return graph.with_nodes(node_id=ids if is_text else graph.edge_index.new_tensor(list(map(int, ids))))  # type: ignore[arg-type]

    def _renumbered(self, graph: Graph) -> list[str] | None:
        """The ids if the source has lost the forgotten rows, and so renumbered the others. None if none could move."""
        rows = defaultdict[str, list[int]](list)  # By the start of an id, which names its type of node.
        for row, node in enumerate(graph.ids):
            rows[node.partition(":")[0] + ":" if graph.is_hetero else ""].append(row)
        ids, could_move = list(graph.ids), False
        for start, own in rows.items():
            is_named = f"{start[:-1]}.node_id" in graph.nodes
            if not is_named and all(ids[row] == f"{start}{number}" for number, row in enumerate(own)):
                could_move = True
                remaining = (node for number in count() if not self.covers(node := f"{start}{number}"))
                for row, node in zip(own, remaining, strict=False):
                    ids[row] = node
        return ids if could_move else None

    def _remainder(self, graph: Graph, ids: list[str]) -> Graph | None:
        """What is left under these ids, if it has the stored features. Rows may have been added at the end."""
        rest, _ = erase(replace(graph, nodes={"x": graph.x, "node_id": ids}, edges={}), self.tag, self.subjects)
        rest = rest.subgraph(torch.arange(min(rest.num_nodes, self.remaining_nodes)))
        return rest if checksum(rest.x, rest.ids, self.sparse) == self.remaining_checksum else None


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
    gone, zeroed = torch.isin(number, number.new_tensor(keys["node"])), 0
    if keys["edge"]:
        source, target = number[graph.edge_index]
        graph = graph.keep_edges(~torch.isin(source << 32 | target, number.new_tensor(keys["edge"])))
    if keys["feature"]:
        blanked = (torch.isin(number, number.new_tensor(keys["feature"])) & ~gone).nonzero().view(-1)
        given = feature_columns(graph.take(blanked, blanked[:0], graph.edge_index[:, :0])).values()
        zeroed, graph = int(torch.stack([hash_rows(x) != 0 for x in given]).any(0).sum()), cleared(graph, blanked)
    return graph.subgraph(~gone) if gone.any() else graph, zeroed
