"""Dense counting for any connected pattern, along a tree decomposition.

Each edge of the pattern is a factor A. Eliminating a node multiplies the factors that touch it and averages over its
images. An order of width k, which is a tree decomposition of that width, takes O(m nᵏ⁺¹) time.
"""

from itertools import combinations

import networkx as nx
import torch
from networkx.algorithms.approximation import treewidth_min_degree, treewidth_min_fill_in
from torch import Tensor

Scope = tuple[int, ...]


class Elimination:
    """The products that count one pattern.

    Attributes:
        rank: The most pattern nodes that one array ranges over.
        held: The most arrays in use at once.
    """

    def __init__(self, graph: nx.Graph) -> None:
        self._scopes: list[Scope] = [tuple(edge) for edge in graph.edges]
        self._edges = len(self._scopes)
        self._steps: list[tuple[list[int], bool]] = []  # The factors, and whether a node is averaged out.
        self.held = 0
        live = set(range(self._edges))
        for node in _best_order(graph):
            while len(touching := sorted(factor for factor in live if node in self._scopes[factor])) > 2:
                self._plan(list(min(combinations(touching, 2), key=lambda pair: len(self._union(pair)))), None, live)
            self._plan(touching, node, live)
        self.rank = max(map(len, self._scopes))

    def densities(self, adjacency: Tensor, sizes: Tensor) -> Tensor:
        """``[graphs]``, from matrices that are padded with zeros."""
        arrays = dict.fromkeys(range(self._edges), adjacency)
        for result, (factors, averaged) in enumerate(self._steps, self._edges):
            axis = {node: number for number, node in enumerate(self._union(factors), 1)}
            *inputs, output = ([0, *(axis[node] for node in self._scopes[each])] for each in (*factors, result))
            operands = [
                part for factor, axes in zip(factors, inputs, strict=True) for part in (arrays.pop(factor), axes)
            ]
            product = torch.einsum(*operands, output)
            arrays[result] = product.div_(sizes.view(-1, *[1] * (product.dim() - 1))) if averaged else product
        return arrays.popitem()[1]

    def _union(self, factors: list[int] | tuple[int, ...]) -> Scope:
        return tuple(sorted({node for factor in factors for node in self._scopes[factor]}))

    def _plan(self, factors: list[int], node: int | None, live: set[int]) -> None:
        live.add(len(self._scopes))
        # Beside the results, there are the matrix itself and the copies that a product rearranges.
        self.held = max(self.held, 3 + sum(factor >= self._edges for factor in live))
        live.difference_update(factors)
        self._scopes.append(tuple(other for other in self._union(factors) if other != node))
        self._steps.append((factors, node is not None))


def _best_order(graph: nx.Graph) -> list[int]:
    """The narrowest of three orders. Minimum degree is exact up to width 2, and the last for sampled patterns."""
    orders = [_leaves_first(heuristic(graph)[1]) for heuristic in (treewidth_min_degree, treewidth_min_fill_in)]
    return min([*orders, sorted(graph, reverse=True)], key=lambda order: _width(graph, order))


def _leaves_first(decomposition: nx.Graph) -> list[int]:
    """A node goes when the last bag that holds it does."""
    from_root = (node for bag in nx.dfs_preorder_nodes(decomposition) for node in sorted(bag))
    return list(dict.fromkeys(from_root))[::-1]


def _width(graph: nx.Graph, order: list[int]) -> int:
    filled, width = nx.Graph(graph), 0
    for node in order:
        width = max(width, filled.degree(node))
        filled.add_edges_from(list(combinations(filled[node], 2)))
        filled.remove_node(node)
    return width
