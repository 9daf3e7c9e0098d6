"""What a request asks to forget, named by keyed hashes so that no raw id is ever written down.

A subject is ``node:TAG``, ``feature:TAG`` or ``edge:TAG:TAG``, where a tag is the HMAC of a node's id.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, product
from numbers import Integral
from typing import Any
from unicodedata import normalize

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.unlearning.operations import Forget
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.erasure import Erasure, existing
from lightning_graphtrust.unlearning.store.graph import StoredGraph


class BadRequest(GraphTrustError):
    """A request that names something unknown, and has therefore changed nothing."""


@dataclass(frozen=True)
class Request:
    """Ids as text."""

    nodes: list[str]
    edges: list[list[str]]
    features: list[str]

    @classmethod
    def of(cls, nodes: Any = (), edges: Any = (), features: Any = ()) -> Request:
        """From single ids, or from lists, arrays or tensors of them."""
        pairs = _listed(edges)
        for pair in pairs:
            require(len(_ids(pair)) == 2, f"An edge is a pair of node ids, as in edges=[(3, 7)], not {pair!r}.")
        request = cls(_ids(nodes), [_ids(pair) for pair in pairs], _ids(features))
        require(
            request.nodes or request.edges or request.features,
            "The request is empty. Name at least one node, edge or node whose features to forget.",
        )
        return request

    def resolve(self, store: Store, manifest: Document) -> tuple[list[str], Forget]:
        """The subjects, and the operation for those that are not forgotten yet. An id counts in every snapshot.

        One unknown id fails the whole request, since it may be a typing error for someone who must be forgotten.
        """
        graph, tag, done = StoredGraph.of(manifest, store.get), store.tag, manifest["tombstones"]
        named = list(chain(self.nodes, self.features, *self.edges))
        places = graph.locate(named)
        for node in named:
            if node not in places and f"node:{tag(node)}" not in done:
                raise BadRequest(f"There is no node with id {node!r}.{_hint(graph, node)} Nothing was forgotten.")
        # What belonged to a forgotten node went with it.
        subjects = {f"node:{tag(node)}" for node in chain(self.nodes, set(named) - places.keys())}
        nodes = [node for node in dict.fromkeys(self.nodes) if node in places]
        erasure = Erasure([place for node in nodes for place in places[node]])
        erasure.index.extend(graph.plan.assign(nodes).unique().tolist())
        for node in (node for node in self.features if node in places):
            subjects.add(subject := f"feature:{tag(node)}")
            erasure.features.extend(places[node] if subject not in done else ())

        links = {(u, v): list(product(places[u], places[v])) for u, v in self.edges if u in places and v in places}
        present = existing(graph, chain(*links.values()))
        for (u, v), candidates in links.items():
            subjects.add(subject := ":".join(["edge", *sorted([tag(u), tag(v)])]))
            found = [link for link in candidates if link in present]
            if not found and subject not in done:
                raise BadRequest(f"There is no edge between {u!r} and {v!r}. Nothing was forgotten.")
            erasure.edges.extend(found)
        return sorted(subjects), Forget(vars(erasure), subjects=sorted(subjects - done.keys()))


def _hint(graph: StoredGraph, node: str) -> str:
    """Spreadsheets and pandas respell ids. A deletion cannot be undone, so the likely one is only named."""
    bare = re.sub(r"^0+(?=\d)|\.0+$", "", node.strip())
    spellings = {normalize(form, each) for form in ("NFC", "NFD", "NFKC") for each in (bare, node, node.lower())}
    near = graph.locate(spellings)
    return f" Ids must match exactly, and there is a node {min(near)!r}." if near else ""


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
