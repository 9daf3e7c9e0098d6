"""What a request asks to forget, named by keyed hashes so that no raw id is ever written down.

A subject is ``node:TAG``, ``graph:TAG``, ``feature:TAG`` or ``edge:TAG:TAG``, where a tag is the HMAC of an id.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, product
from numbers import Integral
from typing import Any
from unicodedata import normalize

from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.unlearning.operations import Forget
from lightning_graphtrust.unlearning.store import Document, Store
from lightning_graphtrust.unlearning.store.erasure import Erasure, existing
from lightning_graphtrust.unlearning.store.graph import StoredGraph
from lightning_graphtrust.unlearning.tombstones import spellings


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

    def resolve(self, store: Store, manifest: Document) -> tuple[int, Forget]:
        """The last receipt that has done a part of it, or 0, and the operation for the rest.

        An id counts in every snapshot. One that is unknown fails the whole request, since it may be a typing error for
        someone who must be forgotten.
        """
        graph, done = StoredGraph.of(manifest, store.get), manifest["tombstones"]
        named = dict.fromkeys(chain(self.nodes, self.features, *self.edges))
        located = graph.locate(named)
        places = {node: located[id_key(node)] for node in named if id_key(node) in located}
        erasure, subjects, earlier = Erasure(), set[str](), [0]

        def is_done(kind: str, *ids: str) -> bool:
            found = [done[s] for forms in product(*map(spellings, ids)) if (s := subject(store, kind, *forms)) in done]
            earlier.extend(found)
            return bool(found)

        for node in named:  # What belonged to a forgotten node went with it.
            if node not in places and not is_done("node", node):
                raise BadRequest(f"There is no node with id {node!r}.{_hint(graph, node)} Nothing was forgotten.")
        for node in places.keys() & self.nodes:
            subjects.add(subject(store, "node", id_key(node)))
            erasure.nodes.extend(places[node])
        for node in places.keys() & self.features:
            if not is_done("feature", node):
                subjects.add(subject(store, "feature", id_key(node)))
                erasure.features.extend(places[node])
        links = {(u, v): list(product(places[u], places[v])) for u, v in self.edges if u in places and v in places}
        present = existing(graph, chain(*links.values()))
        for (u, v), candidates in links.items():
            if found := [link for link in candidates if link in present]:
                subjects.add(subject(store, "edge", id_key(u), id_key(v)))
                erasure.edges.extend(found)
            elif not is_done("edge", u, v):
                raise BadRequest(f"There is no edge between {u!r} and {v!r}. Nothing was forgotten.")
        return max(earlier), Forget(vars(erasure), subjects=sorted(subjects))


def subject(store: Store, kind: str, *ids: str) -> str:
    return ":".join([kind, *sorted(map(store.tag, ids))])


def _hint(graph: StoredGraph, node: str) -> str:
    """Spreadsheets and pandas respell ids. A deletion cannot be undone, so the likely one is only named."""
    bare = re.sub(r"^0+(?=\d)|\.0+$", "", node.strip())
    near = graph.locate({bare, node.lower(), normalize("NFKC", bare)})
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
