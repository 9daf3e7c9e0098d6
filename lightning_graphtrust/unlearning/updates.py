"""Working out what new data adds to a store, corrects in it, or must leave out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, count, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.container import MASKS, Column, take_rows
from lightning_graphtrust.core.graph.features import differing_rows
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.additions import Additions
from lightning_graphtrust.unlearning.operations import Update
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.graph import ROW, StoredGraph, pair_keys
from lightning_graphtrust.unlearning.store.proofs import commitment
from lightning_graphtrust.unlearning.store.tags import subjects_of
from lightning_graphtrust.unlearning.tombstones import erase

Columns = dict[str, Column]


class UpdatePreview(NamedTuple):
    """What a dry run finds: the shards that would be retrained, and the counts that the receipt would give."""

    shards: tuple[int, ...]
    details: dict[str, int]


@dataclass(frozen=True)
class Resolver:
    """Compares additions with a store. Bad data is refused here, before anything is journalled."""

    store: Store
    manifest: Document
    task: Task
    private: bool

    def operation(self, additions: Additions, restore: Sequence[str] = ()) -> tuple[Update, bytes]:
        """The update, and the content of the object that it names. ``restore`` has ids whose features may return."""
        whole = StoredGraph.of(self.manifest, self.store.get).whole()
        require(
            whole.level == "node" and not whole.is_hetero,
            "An update takes nodes and edges of one type, with labels on the nodes. For other data, fit again with "
            "forgotten_in set to this store, which keeps its deletions.",
        )
        restored = self._restored(additions, restore)
        binding = [s for s in self.manifest["tombstones"] if s.replace("feature", "restored", 1) not in restored]
        gone = {node for node in set(additions.ids) if binding and self._tombstones("node", node)}
        position, row = _places(additions, whole, gone)
        blanked = [subject for subject in binding if subject.startswith("feature:")]
        nodes, corrected, zeroed = self._nodes(additions, whole, position, row, blanked)
        if self.private:
            _require_same_protection(whole, nodes)
        if (overlap := _in_training_and_out(nodes)) and (shared := overlap - _in_training_and_out(whole)):
            raise GraphTrustError(
                f"The update would leave the node {min(shared)!r} in train_mask and in val_mask or test_mask, which "
                "would inflate scores. Give all three masks."
            )
        listed = _edges(additions, whole, row)
        edges, _ = erase(listed, self.store.tag, set(binding) - set(blanked))
        rows = replace(nodes, edge_index=edges.x[edges.edge_index], edges=edges.edges)
        details = {
            "nodes_added": int((position[: additions.listed] < 0).logical_and(row[: additions.listed] >= 0).sum()),
            "nodes_corrected": len(corrected),
            **_edge_counts(whole, rows),
            "forgotten_nodes_left_out": len(set(map(id_key, gone))),
            "forgotten_edges_left_out": listed.num_edges - edges.num_edges,
            "forgotten_features_left_out": zeroed,
        }
        subjects = restored | {subjects_of(self.store.tag, "corrected", node)[0]: node for node in corrected}
        commitments = {subject: commitment(self.store, subject, [node]) for subject, node in subjects.items()}
        name = self.store.name(content := codec.encode_graph(rows))
        return Update(name, subjects=sorted(subjects), commitments=commitments, details=details), content

    def _tombstones(self, kind: str, node: str) -> list[str]:
        return [each for each in subjects_of(self.store.tag, kind, node) if each in self.manifest["tombstones"]]

    def _restored(self, additions: Additions, ids: Sequence[str]) -> dict[str, str]:
        listed = set(map(id_key, additions.ids[: additions.listed] if ids and "x" in additions.columns else ()))
        for node in ids:
            require(
                id_key(node) in listed and self._tombstones("feature", node),
                f"The features of {node!r} cannot be restored: they were not forgotten, or the update gives none.",
            )
        return {s.replace("feature", "restored", 1): node for node in ids for s in self._tombstones("feature", node)}

    def _nodes(
        self, additions: Additions, whole: Graph, position: Tensor, row: Tensor, blanked: list[str]
    ) -> tuple[Graph, set[str], int]:
        """The complete rows of the nodes that change, the corrected ids, and how many forgotten features stay out."""
        position, row = position[: additions.listed], row[: additions.listed]
        known, new = (each.nonzero().view(-1) for each in ((position >= 0) & (row >= 0), (position < 0) & (row >= 0)))
        given = {name: _like(name, column, whole.nodes) for name, column in additions.columns.items()}
        before = whole.take(position[known], known[:0], whole.edge_index[:, :0])
        nodes = before.with_nodes(**{name: take_rows(column, known) for name, column in given.items()})
        if len(new):
            newcomers = _newcomers(additions, given, new, whole) | {ROW: row[new]}
            if not isinstance(newcomers["node_id"], Tensor) and isinstance(nodes.nodes["node_id"], Tensor):
                nodes = nodes.with_nodes(node_id=nodes.ids)
            nodes = stack([nodes, replace(before, nodes=newcomers)])
        nodes, zeroed = erase(nodes, self.store.tag, blanked)
        first = torch.arange(len(known))
        differs = differing_rows(
            before.nodes, {name: take_rows(nodes.nodes[name], first) for name in given}, len(known)
        )
        nodes = check_graph(nodes.subgraph(torch.cat([differs, torch.ones(len(new), dtype=torch.bool)])))
        require(
            not self.task.classifies or not nodes.num_nodes or self.task.targets(nodes).max() < self.task.num_outputs,
            f"The update has a label beyond the model's {self.task.num_outputs} classes. A new class needs a new fit.",
        )
        return nodes, set(compress(before.ids, differs.tolist())), zeroed


def _in_training_and_out(graph: Graph) -> set[str]:
    held_out = [graph.mask(name) for name in MASKS[1:] if name in graph.nodes and "train_mask" in graph.nodes]
    return {node for mask in held_out for node in compress(graph.ids, (mask & graph.mask("train_mask")).tolist())}


def _require_same_protection(whole: Graph, nodes: Graph) -> None:
    """A node that left training would be served raw, and one that joined has been served raw already."""
    kept = ~torch.isin(whole.tensor(ROW), nodes.tensor(ROW))
    before, unchanged, changed = (
        set(compress(graph.ids, (graph.mask("train_mask") & rows).tolist()))
        for graph, rows in ((whole, True), (whole, kept), (nodes, True))
    )
    if moved := (before ^ (unchanged | changed)) & set(whole.ids):
        raise GraphTrustError(
            f"The update would move the node {min(moved)!r} into or out of the training nodes. Under privacy, ε holds "
            "only for nodes that have always been among them. Leave the split of stored nodes as it is."
        )


def _places(additions: Additions, whole: Graph, gone: set[str]) -> tuple[Tensor, Tensor]:
    """Each id's position in the stored graph, or -1; and its old or new row, or -1 if it has been forgotten."""
    snapshots = whole.tensor("snapshot").tolist() if "snapshot" in whole.nodes else None
    require(
        (snapshots is None) == (additions.snapshots is None),
        "The stored graph has no snapshots." if snapshots is None else "Give each node of the update its `snapshot`.",
    )
    stored, keys = (
        list(zip(map(id_key, ids), each or repeat(0), strict=False))
        for ids, each in ((whole.ids, snapshots), (additions.ids, additions.snapshots))
    )
    listed = keys[: additions.listed]
    require(len(set(listed)) == len(listed), "The update lists a node twice. Give each id one row per snapshot.")
    positions = dict(zip(stored, count(), strict=False))
    rows = dict(zip(stored, whole.tensor(ROW).tolist(), strict=True))
    rows |= zip([key for key in listed if key not in rows], count(max(rows.values(), default=-1) + 1), strict=False)
    for node, key in zip(additions.ids, keys, strict=True):
        if key not in rows and node not in gone:
            raise GraphTrustError(f"An edge names {node!r}, which is neither stored nor among the new nodes.")
    row = [-1 if node in gone else rows[key] for node, key in zip(additions.ids, keys, strict=True)]
    return torch.tensor([positions.get(key, -1) for key in keys], dtype=torch.long), torch.tensor(row, dtype=torch.long)


def _newcomers(additions: Additions, given: Columns, new: Tensor, whole: Graph) -> Columns:
    """Without a label a new node is unlabelled, and without any mask it is a training node."""
    defaults = {name: _like(name, column, whole.nodes) for name, column in additions.defaults.items()}
    columns = {name: take_rows(column, new) for name, column in (defaults | given).items()}
    trains = columns.keys().isdisjoint(MASKS)
    for name, stored in whole.nodes.items():
        if name not in columns and isinstance(stored, Tensor) and (name in MASKS or name == "y"):
            blank = (
                trains and name == "train_mask" if name in MASKS else torch.nan if stored.is_floating_point() else -1
            )
            columns[name] = stored.new_full((len(new), *stored.shape[1:]), blank)
    # A node keeps its spelling, and so its shard, in a new snapshot.
    spelt = {id_key(node): node for node in whole.ids} if additions.snapshots else {}
    ids = [spelt.setdefault(id_key(node), node) for node in map(additions.ids.__getitem__, new.tolist())]
    stored = whole.nodes["node_id"]
    are_numbers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", node) for node in ids)
    if isinstance(stored, Tensor) and are_numbers:
        columns["node_id"] = stored.new_tensor(list(map(int, ids)))
    else:
        is_list_of_numbers = are_numbers and not isinstance(stored, Tensor) and stored and isinstance(stored[0], int)
        columns["node_id"] = list(map(int, ids)) if is_list_of_numbers else ids
    missing = ", ".join(f"`{name}`" for name in whole.nodes if name not in columns and name != ROW)
    require(not missing, f"The node {ids[0]!r} is new, so the update must give its {missing}.")
    return columns


def _edges(additions: Additions, whole: Graph, row: Tensor) -> Graph:
    """The listed edges, between nodes whose ``x`` is their row."""
    nodes: Columns = {"x": row, "node_id": additions.ids}
    if not additions.edge_index.numel():
        return Graph(additions.edge_index, nodes, whole.keep_edges(row[:0]).edges)
    missing = ", ".join(f"`{name}`" for name in whole.edges if name not in additions.edge_columns)
    require(not missing, f"The stored edges have {missing}, so the update's edges need that too.")
    columns = {name: _like(name, column, whole.edges) for name, column in additions.edge_columns.items()}
    graph = check_graph(Graph(additions.edge_index, {"x": row}, columns)).with_nodes(**nodes)
    keys = pair_keys(row[graph.edge_index])
    if additions.pairs and torch.isin(pair_keys(whole.edge_index.flip(0)), pair_keys(whole.edge_index)).all():
        is_pair = torch.arange(graph.num_edges) >= graph.num_edges - additions.pairs
        back = graph.keep_edges(is_pair & ~torch.isin(pair_keys(row[graph.edge_index].flip(0)), keys))
        graph = stack([graph, replace(back, edge_index=back.edge_index.flip(0) - graph.num_nodes)], nodes)
    return graph


def _edge_counts(whole: Graph, rows: Graph) -> dict[str, int]:
    """Each direction counts."""
    stored, order = pair_keys(whole.tensor(ROW)[whole.edge_index]).sort()
    keys = pair_keys(rows.edge_index)
    is_known = torch.isin(keys, stored)
    old = whole.keep_edges(order[torch.searchsorted(stored, keys[is_known])])
    changed = differing_rows(old.edges, rows.keep_edges(is_known).edges, old.num_edges)
    return {"edges_added": int((~is_known).sum()), "edges_corrected": int(changed.sum())}


def _like(name: str, column: Column, stored: Columns) -> Column:
    """The column in the type and layout of the stored one."""
    require(name in stored, f"The stored graph has no attribute `{name}`. An update cannot add one.")
    like = stored[name]
    if not isinstance(like, Tensor):
        return column.tolist() if isinstance(column, Tensor) else column
    if not isinstance(column, Tensor) or column.shape[1:].numel() != like.shape[1:].numel():
        raise GraphTrustError(f"`{name}` must be a tensor with rows of shape {list(like.shape[1:])}, as it is stored.")
    converted = column.to(like.dtype)
    require(
        like.is_floating_point() or torch.equal(converted.to(column.dtype).to_dense(), column.to_dense()),
        f"`{name}` is stored as {like.dtype}, which cannot hold the update's values.",
    )
    return converted.to_sparse().coalesce() if like.is_sparse else converted.to_dense().reshape(-1, *like.shape[1:])
