"""The stored graph, in pieces, so that a request reads and rewrites only those that it changes.

With k shards there are 2k *parts*. Part j holds shard j's training nodes with the edges between them, and part k + j
the other nodes whose id hashes to j. A part's *border* holds its edges to other parts, without any node's data. The
*index* says in which parts an id lies. A *row* is a node's position at the last fit or repartition; an update numbers
its new nodes on from there. Each piece is a graph, in the bytes of ``codec``:

- A part has every node attribute and ``graphtrust_row``, ordered by snapshot and then by id as text.
- A border's ``edge_index`` holds rows, from the inside to the outside. Besides the edges' attributes,
  ``graphtrust_outer`` is the other part, and ``graphtrust_inward`` is set if the true direction is the reverse.
- Piece j of the index has ``node_id``, ``graphtrust_row`` and, as ``x``, the part of each id that hashes to j.

In the manifest, a part has its ``COUNTS``, its ``checksum`` and whether its features are ``sparse``. A border has the
number of its outward ``edges``, and of the ``edges_to_shards`` among them, which end at a training node.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.core.graph.container import GRAPH_NUMBER, take_columns
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.partition import Assignment
from lightning_graphtrust.unlearning.shards import ShardPlan, by_id
from lightning_graphtrust.unlearning.store.objects import Document
from lightning_graphtrust.unlearning.tombstones import checksum

ROW = "graphtrust_row"
OUTER, INWARD = "graphtrust_outer", "graphtrust_inward"
KINDS = PART, BORDER, INDEX = ("parts", "borders", "index")
COUNTS = ("nodes", "edges", "train_nodes", "val_nodes", "test_nodes")

Place = tuple[int, int]  # A part and a row.


@dataclass
class Edits:
    """What an operation has changed.

    Attributes:
        parts: Those whose nodes or inner edges changed.
        borders: The pairs of parts, in both orders, between which an edge changed.
    """

    parts: set[int] = field(default_factory=set)
    borders: set[tuple[int, int]] = field(default_factory=set)


class StoredGraph:
    """Pieces are read when they are needed. Changed ones stay in memory until :meth:`save`."""

    def __init__(self, plan: ShardPlan, document: Document, read: Callable[[str], bytes]) -> None:
        self.plan = plan
        self.read = read
        self.edits = Edits()
        self._document = document
        self._changed: dict[tuple[str, int], Graph] = {}

    @classmethod
    def of(cls, manifest: Document, read: Callable[[str], bytes]) -> StoredGraph:
        return cls(ShardPlan(**manifest["plan"]), manifest["layout"], read)

    @classmethod
    def cut(
        cls,
        graph: Graph,
        plan: ShardPlan,
        assignment: Assignment | None,
        read: Callable[[str], bytes],
        put: Callable[[bytes], str],
    ) -> StoredGraph:
        """Store a graph that has ids. Without an assignment, shards are hashed.

        Pieces are read back when they are needed, so that their fingerprints are those that a later process computes.
        """
        stored = cls(plan, {kind: [] for kind in KINDS}, read)
        for kind, piece in _pieces(graph, plan, assignment):
            stored._document[kind].append(_stored(kind, piece, plan, put))
        stored.edits.parts.update(range(2 * plan.num_shards))
        return stored

    def compared_with(self, before: StoredGraph) -> StoredGraph:
        """With ``edits`` that cover the pieces in which it differs from an earlier graph of the same plan."""
        parts, borders = (
            {number for number, entry in enumerate(self._document[kind]) if entry != before._document[kind][number]}
            for kind in (PART, BORDER)
        )
        self.edits = Edits(parts, set(permutations(borders, 2)))
        return self

    @property
    def touched(self) -> list[int]:
        """The shards whose training nodes, inner edges or, under a degree repair, lost edges have changed."""
        k = self.plan.num_shards
        across = {part for part, other in self.edits.borders if other < k and self.plan.counts_lost_edges}
        return sorted(part for part in self.edits.parts | across if part < k)

    def get(self, kind: str, number: int) -> Graph:
        if (kind, number) in self._changed:
            return self._changed[kind, number]
        return codec.decode_graph(self.read(self._document[kind][number]["object"]))

    def set(self, kind: str, number: int, piece: Graph) -> None:
        self._changed[kind, number] = piece

    def save(self, put: Callable[[bytes], str]) -> Document:
        document = {kind: list(entries) for kind, entries in self._document.items()}
        for (kind, number), piece in self._changed.items():
            document[kind][number] = _stored(kind, piece, self.plan, put)
        return document

    def part(self, number: int) -> Graph:
        return self.get(PART, number).without(ROW)

    def lost_neighbours(self, number: int) -> Tensor:
        """For each node of a part, the number of its neighbours that are training nodes of other shards."""
        rows, border = self.get(PART, number).tensor(ROW), self.get(BORDER, number)
        inside = pair_keys(border.edge_index[:, to_shards(border, self.plan)]).unique() >> 32
        return torch.bincount(positions(rows, inside), minlength=len(rows))

    def cost(self, number: int) -> int:
        """Roughly how long a shard trains."""
        entry = self._document[PART][number]
        return int(entry["nodes"] + entry["edges"])

    def locate(self, ids: Iterable[str]) -> dict[str, list[Place]]:
        """Where the ids lie, by their ``id_key``, with one place per snapshot. Unknown ones are left out."""
        wanted = set(map(id_key, ids))
        found = self._find(wanted, self.plan.assign(list(wanted)).unique().tolist())
        if len(found) == len(wanted) and all(map(str.isascii, wanted)):
            return found
        return self._find(wanted, range(self.plan.num_shards))  # Another spelling has another home.

    def _find(self, keys: Collection[str], homes: Iterable[int]) -> dict[str, list[Place]]:
        found: dict[str, list[Place]] = {}
        for node, place in (each for home in homes for each in _listed(self.get(INDEX, home))):
            if (key := id_key(node)) in keys:
                found.setdefault(key, []).append(place)
        return found

    def assignment(self) -> dict[str, int]:
        k = self.plan.num_shards
        return {node: part for number in range(k) for node, (part, _) in _listed(self.get(INDEX, number)) if part < k}

    def whole(self) -> Graph:
        """The graph, with its column of rows. Nodes are in their first order, and edges in that of their ends."""
        graph = self._joined(range(2 * self.plan.num_shards))
        return graph.subgraph(graph.tensor(ROW).argsort()).sort_edges()

    def in_order(self) -> Graph:
        """The whole graph as it was given."""
        return self.whole().without(ROW)

    def joined(self, parts: Sequence[int]) -> Graph:
        """The subgraph that these parts induce, ordered by part, snapshot and id."""
        return self._joined(parts).without(ROW).sort_edges()

    def _joined(self, parts: Sequence[int]) -> Graph:
        inner = stack([self.get(PART, number) for number in parts])
        edges = [_edges_only(inner)]
        for border in (self.get(BORDER, number) for number in parts):
            is_inner = torch.isin(outer_parts(border), torch.tensor(parts))
            border = border.keep_edges(is_inner & ~border.edge_tensor(INWARD))
            edges.append(replace(_edges_only(border), edge_index=positions(inner.tensor(ROW), border.edge_index)))
        joined = stack(edges)
        return replace(inner, edge_index=joined.edge_index, edges=joined.edges)


def counts(document: Document) -> dict[str, int]:
    entries = [*document[PART], *document[BORDER]]
    return {name: sum(entry.get(name, 0) for entry in entries) for name in COUNTS}


def edges_kept(document: Document, num_shards: int) -> float:
    inside = sum(entry["edges"] for entry in document[PART][:num_shards])
    across = sum(entry["edges_to_shards"] for entry in document[BORDER][:num_shards])
    return inside / (inside + across) if across else 1.0


def pair_keys(pairs: Tensor) -> Tensor:
    """One number for each column of two rows."""
    return pairs[0] << 32 | pairs[1]


def outer_parts(border: Graph) -> Tensor:
    return border.edge_tensor(OUTER)


def to_shards(border: Graph, plan: ShardPlan) -> Tensor:
    """Which of a border's edges end at a training node."""
    return outer_parts(border) < plan.num_shards


def _pieces(graph: Graph, plan: ShardPlan, assignment: Assignment | None) -> Iterator[tuple[str, Graph]]:
    k, home = plan.num_shards, plan.assign(graph.ids)
    part_of = torch.where(
        graph.mask("train_mask"), home if assignment is None else _assigned(graph, assignment), k + home
    )
    rows = graph.tensor(ROW) if ROW in graph.nodes else torch.arange(graph.num_nodes)
    members = [by_id(graph, each) for each in _groups(part_of, 2 * k)]
    position = torch.empty_like(rows)
    for each in members:
        position[each] = torch.arange(len(each))

    edges = _edges_only(graph if (graph.edge_keys().diff() >= 0).all() else graph.sort_edges())
    sides = part_of.int()[edges.edge_index]
    groups = zip(members, _groups(sides[0], 2 * k), _groups(sides[1], 2 * k), strict=True)
    for number, (nodes, leaving, entering) in enumerate(groups):
        inside = sides[1, leaving] == number
        inner = edges.keep_edges(leaving[inside])
        columns = take_columns(graph.nodes | {ROW: rows}, nodes)
        part = Graph(position[inner.edge_index], columns, inner.edges, graph.constants)
        yield PART, part.with_nodes(**{GRAPH_NUMBER: part.units}) if part.is_collection else part

        leaving, entering = leaving[~inside], entering[sides[0, entering] != number]
        border = edges.keep_edges(torch.cat([leaving, entering]))
        inward = torch.arange(border.num_edges) >= len(leaving)
        ends = torch.where(inward, border.edge_index.flip(0), border.edge_index)
        outer = torch.cat([sides[1, leaving], sides[0, entering]])
        yield BORDER, replace(border, edge_index=rows[ends], edges=border.edges | {OUTER: outer, INWARD: inward})
    for nodes in _groups(home, k):
        columns = take_columns({"x": part_of, ROW: rows, "node_id": graph.nodes["node_id"]}, nodes)
        yield INDEX, Graph(graph.edge_index[:, :0], columns)


def _assigned(graph: Graph, assignment: Assignment) -> Tensor:
    shard = torch.tensor([assignment.get(node, -1) for node in graph.ids], dtype=torch.long)
    if len(missing := (graph.mask("train_mask") & (shard < 0)).nonzero()):
        raise GraphTrustError(f"The assignment gives no shard for the training node {graph.ids[int(missing[0])]!r}.")
    return shard


def _stored(kind: str, piece: Graph, plan: ShardPlan, put: Callable[[bytes], str]) -> Document:
    entry: dict[str, Any] = {"object": put(codec.encode_graph(piece))}
    if kind == BORDER:
        outward = ~piece.edge_tensor(INWARD)
        entry |= {"edges": int(outward.sum()), "edges_to_shards": int((outward & to_shards(piece, plan)).sum())}
    elif kind == PART:
        masks = {name: piece.nodes.get(name.replace("nodes", "mask")) for name in COUNTS[2:]}
        entry |= {name: int(mask.count_nonzero()) for name, mask in masks.items() if isinstance(mask, Tensor)}
        entry |= {"nodes": piece.num_nodes, "edges": piece.num_edges, "checksum": checksum(piece.x, piece.ids)}
        entry |= {"sparse": True} if piece.x.is_sparse else {}
    return entry


def positions(rows: Tensor, wanted: Tensor) -> Tensor:
    """Where in ``rows`` each wanted one lies."""
    size = int(rows.max()) + 1 if len(rows) else 0
    return rows.new_zeros(size).index_copy_(0, rows, torch.arange(len(rows)))[wanted]


def _groups(numbers: Tensor, count: int) -> tuple[Tensor, ...]:
    """The positions of each number, in ascending order."""
    return numbers.argsort(stable=True).split(torch.bincount(numbers, minlength=count).tolist())


def _edges_only(graph: Graph) -> Graph:
    return Graph(graph.edge_index, {"x": torch.empty(0, dtype=torch.long)}, graph.edges)


def _listed(index: Graph) -> Iterator[tuple[str, Place]]:
    return zip(index.ids, zip(index.x.tolist(), index.tensor(ROW).tolist(), strict=True), strict=True)
