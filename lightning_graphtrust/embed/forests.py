"""Sparse counting for trees, and for patterns that are a forest without one node, such as cycles and fans.

A rooted subtree u has the vector f_u = Π_children (A f_c / n), and a tree's density is the mean of its root's. With
an apex, each image of the apex is one column, and the nodes next to it are multiplied by that column of A.
"""

from functools import reduce

import networkx as nx
import torch
from torch import Tensor

from lightning_graphtrust.embed.batch import Block


def find_apex(graph: nx.Graph) -> int | None:
    """A node of a connected pattern that lies on all its cycles, if there is one."""
    for node in sorted(graph, key=graph.degree, reverse=True):
        if graph.number_of_edges() - graph.degree(node) < len(graph) - 1 and nx.is_forest(_without(graph, node)):
            return int(node)
    return None


class Forests:
    """Connected patterns whose equal subtrees are computed once. Either all have an apex, or all are trees."""

    def __init__(self, with_apex: bool) -> None:
        self.with_apex = with_apex
        self.subtrees: dict[tuple[bool, tuple[int, ...]], int] = {}  # (next to the apex, children), children first.
        self.roots: list[list[int]] = []

    def add(self, graph: nx.Graph, apex: int | None = None) -> int:
        """Returns the pattern's column."""
        forest, marked = (graph, set()) if apex is None else (_without(graph, apex), set(graph[apex]))
        roots = []
        for nodes in nx.connected_components(forest):
            tree = forest.subgraph(nodes).copy()
            root = min(nx.center(tree))  # It has the shallowest subtrees, which most patterns share.
            children, number = nx.dfs_successors(tree, root), dict[int, int]()
            for node in nx.dfs_postorder_nodes(tree, root):
                key = (node in marked, tuple(sorted(number[child] for child in children.get(node, ()))))
                number[node] = self.subtrees.setdefault(key, len(self.subtrees))
            roots.append(number[root])
        self.roots.append(roots)
        return len(self.roots) - 1

    def densities(self, block: Block) -> Tensor:
        """``[graphs, patterns]``."""
        if not self.with_apex:
            return torch.cat(self._means(block, block.sizes.new_ones(len(block.nodes), 1)), dim=1)
        sums = block.sizes.new_zeros(len(block.graphs), len(self.roots))
        for unit in block.identity():
            sums += torch.stack([mean.sum(1) for mean in self._means(block, block.matrix @ unit)], dim=1)
        return sums / block.sizes

    def _means(self, block: Block, leaf: Tensor) -> list[Tensor]:
        """Each pattern's density for each column of ``leaf``, which is A's columns, or else ones."""
        share, ones = (1 / block.sizes)[block.owner], leaf.new_ones(len(leaf), 1)
        sent = {child for _, children in self.subtrees for child in children}
        wanted = {root for roots in self.roots for root in roots}
        messages, means = dict[int, Tensor](), dict[int, Tensor]()
        for (marked, children), number in self.subtrees.items():
            values = reduce(torch.mul, [leaf] * marked + [messages[child] for child in children] or [ones])
            if number in sent:
                messages[number] = (block.matrix @ values.squeeze(1)).view_as(values).mul_(share)
            if number in wanted:
                means[number] = block.total(values) / block.sizes
        return [reduce(torch.mul, [means[root] for root in roots]) for roots in self.roots]


def _without(graph: nx.Graph, node: int) -> nx.Graph:
    return graph.subgraph(graph.nodes - {node})
