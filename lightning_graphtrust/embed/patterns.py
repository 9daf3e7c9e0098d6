"""The small graphs whose homomorphisms are counted. They are chosen without looking at the data."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral
from typing import Any

import networkx as nx
import numpy as np

from lightning_graphtrust.embed.convert import Wanted, as_batch, require_simple
from lightning_graphtrust.errors import GraphTrustError, require

CLASSES = ("trees", "cycles", "fans", "treewidth")
SMALL_TREES = ("P2", "P3", "P4", "S4")

_STOP = 1 - 0.01 ** (1 / 15)  # 99% of the patterns have at most 16 nodes.
_KEEP = 0.9
_MOST_NODES = 1000  # In a named pattern.


def _fan(size: int) -> nx.Graph:
    return nx.compose(nx.star_graph(size - 1), nx.path_graph(range(1, size)))


def _cycle(size: int) -> nx.Graph:
    return nx.cycle_graph(size) if size > 2 else nx.path_graph(size)


_NAMED: dict[str, Callable[[int], nx.Graph]] = {
    "P": nx.path_graph,
    "S": lambda size: nx.star_graph(size - 1),
    "C": _cycle,
    "F": _fan,
    "K": nx.complete_graph,
}


@dataclass(frozen=True)
class Pattern:
    """A simple graph on the nodes 0 to ``num_nodes`` − 1. Each edge is listed once."""

    num_nodes: int
    edges: tuple[tuple[int, int], ...]

    def to_networkx(self) -> nx.Graph:
        graph = nx.empty_graph(self.num_nodes)
        graph.add_edges_from(self.edges)
        return graph

    def to_dict(self) -> dict[str, Any]:
        return {"num_nodes": self.num_nodes, "edges": [list(edge) for edge in self.edges]}

    @property
    def num_components(self) -> int:
        """Isolated nodes count."""
        return int(nx.number_connected_components(self.to_networkx()))

    @property
    def name(self) -> str:
        """Such as C4, or else the numbers of nodes and edges, such as 7n6e."""
        graph, size = self.to_networkx(), self.num_nodes
        counts = {"P": size - 1, "S": size - 1, "C": size, "K": math.comb(size, 2), "F": 2 * size - 3}
        for letter, count in counts.items():
            if count == len(self.edges) and _isomorphic(graph, _NAMED[letter](size)):
                return f"{letter}{size}"
        return f"{size}n{len(self.edges)}e"


def as_pattern(value: Any, position: int = 0) -> Pattern:
    """From a name such as C4, a list of edges, what ``Pattern.to_dict`` gives, or a graph of any kind."""
    if isinstance(value, Pattern):
        value = value.to_dict()
    if isinstance(value, str):
        match = re.fullmatch(r"([PSCFK])(\d+)", value.strip().upper())
        if not match or not 1 <= int(match[2]) <= _MOST_NODES:
            raise GraphTrustError(
                f"{value!r} is not a pattern. Give P (path), S (star), C (cycle), F (fan) or K (clique) and 1 to "
                f"{_MOST_NODES} nodes, such as C4. The classes {', '.join(CLASSES)} stand alone, outside a list."
            )
        value = _NAMED[match[1]](int(match[2]))
    elif isinstance(value, dict | list | tuple):
        size, edges = (value.get("num_nodes"), value.get("edges", ())) if isinstance(value, dict) else (0, value)
        require(
            isinstance(size, Integral) and all(isinstance(e, list | tuple) and len(e) == 2 for e in edges),
            f"Pattern {position} must be a list of edges, each a pair of nodes. Put even one pattern in a list.",
        )
        value = nx.empty_graph(size)
        value.add_edges_from(map(tuple, edges))
    try:
        batch = as_batch([value], Wanted(weights=False))
        require_simple(batch)
    except GraphTrustError as error:
        raise GraphTrustError(re.sub(r"^Graph \S+", f"Pattern {position}", str(error))) from None
    ends = zip(*(index.tolist() for index in batch.adjacency.tocoo().coords), strict=True)
    return Pattern(int(batch.sizes[0]), tuple(sorted((u, v) for u, v in ends if u < v)))


def sample_patterns(kind: str, draws: int, treewidth: int, max_nodes: int | None, seed: int) -> list[Pattern]:
    """The distinct patterns among ``draws``. Each connected pattern of the class within ``max_nodes`` can occur."""
    generator, graphs = np.random.default_rng(seed), list[nx.Graph]()
    while len(graphs) < draws:
        size = 1 + int(generator.geometric(_STOP))
        if max_nodes is not None and size > max_nodes:
            continue
        if kind == "trees":
            graphs.append(nx.from_prufer_sequence(generator.integers(size, size=size - 2).tolist()))
        elif kind == "treewidth":
            graphs.append(_partial_k_tree(size, treewidth, generator))
        else:
            graphs.append(_cycle(size) if kind == "cycles" else _fan(size))
    return [Pattern(len(g), tuple(sorted((min(e), max(e)) for e in g.edges))) for g in _distinct(graphs)]


def _partial_k_tree(size: int, k: int, generator: np.random.Generator) -> nx.Graph:
    while True:
        first = min(size, k)
        edges, cliques = list(combinations(range(first), 2)), [tuple(range(first))]
        for node in range(first, size):
            clique = cliques[generator.integers(len(cliques))]
            edges += [(other, node) for other in clique]
            cliques += [(*rest, node) for rest in combinations(clique, k - 1)]
        graph = nx.empty_graph(size)
        graph.add_edges_from(edge for edge in edges if generator.random() < _KEEP)
        if nx.is_connected(graph):
            return graph


def _distinct(graphs: Iterable[nx.Graph]) -> list[nx.Graph]:
    kept: list[nx.Graph] = []
    alike: dict[tuple[int, ...], list[nx.Graph]] = {}
    for graph in graphs:
        rivals = alike.setdefault(tuple(nx.degree_histogram(graph)), [])
        if not any(_isomorphic(graph, rival) for rival in rivals):
            rivals.append(graph)
            kept.append(graph)
    return kept


def _isomorphic(first: nx.Graph, second: nx.Graph) -> bool:
    return bool(nx.faster_could_be_isomorphic(first, second) and nx.vf2pp_is_isomorphic(first, second))
