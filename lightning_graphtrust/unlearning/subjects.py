"""What a request asks to forget, named by keyed hashes so that no raw id is ever written down.

A subject is ``node:TAG``, ``feature:TAG`` or ``edge:TAG:TAG``, where a tag is the HMAC of a node's id.
"""

from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import Any

import torch

from lightning_graphtrust.errors import require
from lightning_graphtrust.graph import Graph

Tag = Callable[[str], str]


def resolve(graph: Graph, tag: Tag, done: Collection[str], nodes: Any, edges: Any, features: Any) -> list[str]:
    """The subjects of a request. What is already forgotten resolves to its subject in ``done``.

    One unknown id fails the whole request, since it may be a typing error for someone who must be forgotten.
    """
    row = {node: number for number, node in enumerate(graph.ids)}

    def gone(node: str) -> str | None:
        subject = f"node:{tag(node)}"
        require(node in row or subject in done, f"There is no node with id {node!r}. Nothing was forgotten.")
        return None if node in row else subject

    subjects = [gone(node) or f"node:{tag(node)}" for node in _ids(nodes)]
    subjects += [gone(node) or f"feature:{tag(node)}" for node in _ids(features)]
    for pair in _listed(edges):
        ends = _ids(pair)
        require(len(ends) == 2, f"An edge is a pair of node ids, as in edges=[(3, 7)], not {pair!r}.")
        subject = next(filter(None, [gone(end) for end in ends]), ":".join(["edge", *sorted(map(tag, ends))]))
        require(
            subject in done or _joining(graph, [(row[ends[0]], row[ends[1]])]).any(),
            f"There is no edge between {ends[0]!r} and {ends[1]!r}. Nothing was forgotten.",
        )
        subjects.append(subject)
    require(subjects, "The request is empty. Name at least one node, edge or node whose features to forget.")
    return sorted(set(subjects))


def erase(graph: Graph, tag: Tag, subjects: Collection[str]) -> Graph:
    """The graph without the subjects: nodes with their edges, both directions of edges, and features set to zero."""
    if not subjects:
        return graph
    row = {tag(node): number for number, node in enumerate(graph.ids)}
    found: dict[str, list[Any]] = {"node": [], "feature": [], "edge": []}
    for kind, *tags in (subject.split(":") for subject in subjects):
        if all(each in row for each in tags):
            found[kind].append([row[each] for each in tags] if kind == "edge" else row[tags[0]])
    if found["edge"]:
        graph = graph.keep_edges(~_joining(graph, found["edge"]))
    if found["feature"]:
        graph = graph.with_nodes(x=graph.x.index_fill(0, graph.edge_index.new_tensor(found["feature"]), 0))
    if found["node"]:
        graph = graph.subgraph(
            torch.ones(graph.num_nodes, dtype=torch.bool).index_fill(0, torch.tensor(found["node"]), 0)
        )
    return graph


def _joining(graph: Graph, pairs: Iterable[Any]) -> torch.Tensor:
    keys = [a * graph.num_nodes + b for u, v in pairs for a, b in ((u, v), (v, u))]
    return torch.isin(graph.edge_keys(), graph.edge_index.new_tensor(keys))


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _ids(values: Any) -> list[str]:
    ids = [value.item() if hasattr(value, "item") else value for value in _listed(values)]
    for value in ids:
        require(
            isinstance(value, str | Integral) and not isinstance(value, bool),
            f"A node id is an integer or text, not {value!r}. Pass ids, not a mask.",
        )
    return [str(value) for value in ids]
