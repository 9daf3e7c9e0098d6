"""Recognising, in a graph's values, preprocessing that let one node change the data of others.

Only exact traces of the commonest steps are found. Finding none proves nothing.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from lightning_graphtrust.core.graph.container import Graph

_ENOUGH_ROWS = 30
_ROWS_PER_DEGREE = 10  # With fewer, a column could be constant over them by chance.
_NODE_TYPES = 4  # So many one-hot columns may be types of nodes, each with degrees of its own.
_SAMPLED_ROWS = 2000
_SPARSE_COLUMNS = 128


def is_standardised(graph: Graph, rows: Tensor | None = None) -> bool:
    """Whether columns of ``x`` have mean 0 and deviation 1 over these rows, or over a collection but not each graph.

    The tolerance is far below the error of a sample's mean, so draws from a standard normal do not count.
    """
    x = _features(graph) if rows is None else _features(graph)[rows]
    if len(x) < _ENOUGH_ROWS or not x.is_floating_point():
        return False
    if graph.is_collection:
        sums = x.new_zeros(len(graph.first_rows), x.size(1)).index_add_(0, graph.units, x)
        x = x[:, (sums / graph.units.bincount()[:, None]).abs().amax(0) > 1e-3]
    tolerance, needed = max(1e-3 / math.sqrt(len(x)), 1e-6), min(2, x.size(1))
    centred = x[:, x.mean(0).abs() < tolerance]
    centred = centred[:, ((centred.abs() - 1).abs() > 1e-3).any(0)]  # Balanced signs are standard as they are.
    lengths = centred.cpu().double().norm(dim=0)
    unit = [(lengths / math.sqrt(count) - 1).abs() < tolerance for count in (len(x), len(x) - 1)]
    return int((unit[0] | unit[1]).sum()) >= needed > 0


def degree_trace(graph: Graph) -> Literal["certain", "possible"] | None:
    """Whether columns of ``x`` follow from the degrees, in the latest snapshot."""
    nodes = torch.arange(graph.num_nodes, device=graph.edge_index.device)
    if "snapshot" in graph.nodes and len(nodes):
        nodes = nodes[graph.tensor("snapshot") == graph.tensor("snapshot").max()]
    nodes = nodes[:: max(1, len(nodes) // _SAMPLED_ROWS)]
    x, patterns = _features(graph)[nodes], 0
    for ends in graph.edge_index:
        degree, order = ends.bincount(minlength=graph.num_nodes)[nodes].sort()
        if _spells_out(x[order], degree):
            return "certain"
        common = degree.bincount()[degree] >= _ROWS_PER_DEGREE
        degree, rows = degree[common], x[order[common]]
        changes, same_degree = rows[1:] != rows[:-1], degree[1:] == degree[:-1]
        derived = rows[:, changes.any(0) & ~changes[same_degree].any(0)]  # Shared by the nodes of equal degree.
        if derived.numel():
            patterns = max(patterns, len(derived.unique(dim=0)))
            if patterns > _NODE_TYPES or any(len(column.unique()) > 2 for column in derived.T):
                return "certain"
    return "possible" if patterns > 2 else None


def normalised_weights(graph: Graph) -> list[str]:
    """The edge attributes that have been normalised as in GCN, or to a sum of 1 at each node."""
    tensors = {name: column for name, column in graph.edges.items() if isinstance(column, Tensor)}
    return [name for name, column in tensors.items() if _is_normalised(column.cpu(), graph.edge_index.cpu())]


def _features(graph: Graph) -> Tensor:
    if graph.x.is_sparse:  # A column that was standardised, or that holds the degree, is among the fullest.
        counts = graph.x.indices()[1].bincount(minlength=graph.x.size(1))
        return graph.x.index_select(1, counts.argsort(descending=True)[:_SPARSE_COLUMNS].sort().values).to_dense()
    return graph.x.reshape(graph.num_nodes, graph.x.shape[1:].numel())


def _spells_out(x: Tensor, degree: Tensor) -> bool:
    """Whether a column is the degree itself, or a block of them its one-hot code. Two degrees suffice for that."""
    values = degree.unique()
    if len(x) < _ENOUGH_ROWS or len(values) < 2:
        return False
    starts = (x[0] == 1).nonzero().view(-1) - degree[0]
    starts = starts[(starts >= 0) & (starts + values[-1] < x.size(1))]
    is_coded = any((x[:, start + values] == (degree[:, None] == values)).all() for start in starts)
    return is_coded or bool((x == degree[:, None]).all(0).any())


def _is_normalised(weights: Tensor, edge_index: Tensor) -> bool:
    if not weights.is_floating_point() or weights.numel() != edge_index.size(1):
        return False
    weights = weights.reshape(-1).double()
    if len(weights) < _ENOUGH_ROWS or len(weights[:: max(1, len(weights) // _SAMPLED_ROWS)].unique()) < 4:
        return False
    source, target = edge_index
    degree = target.bincount(minlength=int(edge_index.max()) + 1)
    totals = [weights.new_zeros(len(degree)).index_add_(0, ends, weights)[ends] for ends in edge_index]
    symmetric = weights * (degree[source] * degree[target]).sqrt()
    return any(bool(((values - 1).abs() < 1e-4).all()) for values in (symmetric, *totals))
