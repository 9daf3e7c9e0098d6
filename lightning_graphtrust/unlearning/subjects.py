"""What a request asks to forget, and where that lies in a store."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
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
from lightning_graphtrust.unlearning.store.proofs import commitment
from lightning_graphtrust.unlearning.store.tags import subjects_of

_NOTHING = (
    "Nothing was forgotten. To keep it out of later updates and fits, use --record_unknown (record_unknown=True)."
)


class BadRequest(GraphTrustError):
    """A request that names something unknown, and has therefore changed nothing."""


@dataclass(frozen=True)
class Request:
    """Ids as text."""

    nodes: list[str]
    edges: list[list[str]]
    features: list[str]
    graphs: list[str]

    @classmethod
    def of(cls, nodes: Any = (), edges: Any = (), features: Any = (), graphs: Any = ()) -> Request:
        """From single ids, or from lists, arrays or tensors of them."""
        request = cls(as_ids(nodes), as_pairs(edges), as_ids(features), as_ids(graphs))
        require(
            any(vars(request).values()),
            "The request is empty. Name at least one node, edge, graph, or node whose features to forget.",
        )
        return request

    def resolve(self, store: Store, manifest: Document, record_unknown: bool = False) -> tuple[int, Forget]:
        """The last receipt that has done a part of it, or 0, and the operation for the rest.

        An id counts in every snapshot. Unless it is to be recorded, an unknown one fails the whole request, since it
        may be a typing error for someone who must be forgotten.
        """
        graph, done = StoredGraph.of(manifest, store.get), manifest["tombstones"]
        unit, units = self._units(manifest["recipe"].get("unit", "node"))
        named = dict.fromkeys(chain(units, self.features, *self.edges))
        located = graph.locate(named)
        places = {node: located[id_key(node)] for node in named if id_key(node) in located}
        links = {(u, v): list(product(places.get(u, ()), places.get(v, ()))) for u, v in self.edges}
        present = existing(graph, chain(*links.values()))
        erasure, subjects, earlier, unknown = Erasure(), dict[str, str](), [0], set[str]()

        def is_done(kind: str, *ids: str) -> bool:
            found = [done[each] for each in subjects_of(store.tag, kind, *ids) if each in done]
            earlier.extend(found)
            return bool(found)

        strangers = {node: _respellings(node) for node in named if node not in places and not is_done(unit, node)}
        near = graph.locate(chain(*strangers.values())) if strangers else {}
        for node, guesses in strangers.items():
            if likely := guesses & near.keys():  # To record it would leave the likely one in the model.
                hint = f"Ids must match exactly, and there is a {unit} {min(likely)!r}."
                raise BadRequest(f"There is no {unit} with id {node!r}. {hint} Nothing was forgotten.")
            if not record_unknown:
                raise BadRequest(f"There is no {unit} with id {node!r}. {_NOTHING}")

        def ask(kind: str, ids: Sequence[str], found: list[Any], erased: list[Any]) -> None:
            if (not found or kind == "feature") and is_done(kind, *ids):  # Cleared features stay in their place.
                return
            if any(node not in strangers for node in ids if node not in places):  # It went with a forgotten node.
                return
            if not found and not record_unknown:
                raise BadRequest(f"There is no edge between {ids[0]!r} and {ids[1]!r}. {_NOTHING}")
            subject = subjects_of(store.tag, kind, *ids)[0]
            subjects[subject] = commitment(store, subject, ids)
            unknown.update([] if found else [subject])
            erased.extend(found)

        for node in dict.fromkeys(units):
            ask(unit, [node], places.get(node, []), erasure.nodes)
        for node in dict.fromkeys(self.features):
            ask("feature", [node], places.get(node, []), erasure.features)
        for ends, candidates in links.items():
            ask("edge", ends, [link for link in candidates if link in present], erasure.edges)
        details = {"not_held": len(unknown)} if unknown else {}
        return max(earlier), Forget(vars(erasure), subjects=sorted(subjects), commitments=subjects, details=details)

    def _units(self, unit: str) -> tuple[str, list[str]]:
        if unit == "graph" and (self.nodes or self.edges or self.features):
            raise BadRequest(
                "This model forgets whole graphs. Name them with graphs=[...], --graphs or the kind graph."
            )
        if unit != "graph" and self.graphs:
            raise BadRequest("This model is of one graph. Name its nodes, edges or features.")
        return unit, self.graphs or self.nodes


def _respellings(node: str) -> set[str]:
    """What a spreadsheet or pandas may have made this id from. A deletion cannot be undone, so these are only named."""
    bare = re.sub(r"^0+(?=\d)|\.0+$", "", node.strip())
    return set(map(id_key, (bare, node.lower(), normalize("NFKC", bare))))


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def as_ids(values: Any) -> list[str]:
    """Ids as text. A node of a heterogeneous graph is ``(type, id)``, or ``type:id``."""
    ids = []
    for value in _listed(values):
        is_typed = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str)
        start, value = (f"{value[0]}:", value[1]) if is_typed else ("", value)
        value = value.item() if hasattr(value, "item") else value
        require(
            isinstance(value, str | Integral) and not isinstance(value, bool),
            f"A node id is an integer or text, not {value!r}. Pass ids, not a mask.",
        )
        ids.append(f"{start}{value}")
    return ids


def as_pairs(edges: Any) -> list[list[str]]:
    pairs = [as_ids(pair) for pair in _listed(edges)]
    for pair in pairs:
        require(len(pair) == 2, f"An edge is a pair of node ids, as in edges=[(3, 7)], not {pair!r}.")
    return pairs
