"""Recognising, in a graph's values, preprocessing that let one node change the data of others.

Only exact traces of the commonest steps are found. Finding none proves nothing.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.errors import require, warn

_ENOUGH_ROWS = 30
_ROWS_PER_DEGREE = 10  # With fewer, a column could be constant over them by chance.
_NODE_TYPES = 4  # So many one-hot columns may be types of nodes, each with degrees of its own.
_SAMPLED_ROWS = 2000
_LEAK = "so one node changes the data of others, which ε would not cover."


def check_record_local(graph: Graph) -> None:
    x = graph.x.flatten(1) if graph.x.dim() > 1 else graph.x[:, None]
    _refuse_standardised(x)
    _refuse_standardised(x[graph.mask("train_mask")])
    snapshot = graph.tensor("snapshot") if "snapshot" in graph.nodes else torch.zeros(len(x), device=x.device)
    latest = (snapshot == snapshot.max()).nonzero().view(-1) if len(x) else snapshot.long()
    telling_values, told_apart = _degree_traces(x, graph.edge_index, latest)
    advice = "Count degrees in the forward pass, as NodeClassifier(degree_features=True) does."
    require(
        telling_values < 3 and told_apart <= _NODE_TYPES,
        f"Columns of `x` follow from the nodes' degrees, {_LEAK} {advice}",
    )
    if told_apart >= 3:
        warn(f"Columns of `x` go with the nodes' degrees. ε holds only if they were not computed from them. {advice}")
    for name, column in graph.edges.items():
        require(
            not (isinstance(column, Tensor) and _is_normalised(column, graph.edge_index)),
            f"`{name}` has been normalised by the degrees, {_LEAK} Give the raw weights, and normalise them in the "
            "forward pass.",
        )
    numbers = [name for name, value in graph.constants.items() if type(value) in (int, float) and name != "num_classes"]
    if numbers:
        warn(f"ε holds only if the graph's `{numbers[0]}` is not a count or another statistic of the private data.")
    if len(latest) < len(x):
        ids = graph.nodes.get("node_id")
        require(ids is not None, "With `snapshot`, give a `node_id`: ε must cover all the rows of a node together.")
        if isinstance(ids, Tensor) and torch.equal(ids, torch.arange(len(ids)).to(ids)):
            warn("The ids are the row numbers, so ε covers single rows. Repeat a node's `node_id` in each snapshot.")


def refuse_standardised_graphs(graphs: Sequence[Data]) -> None:
    rows = [graph.x for graph in graphs if isinstance(graph.x, Tensor) and graph.x.dim() == 2]
    if len({x.size(1) for x in rows}) == 1:
        # A column that was standardised within each graph is standard over all of them too.
        off_centre = torch.stack([x.float().mean(0).abs() for x in rows]).nan_to_num().amax(0) > 1e-3
        _refuse_standardised(torch.cat(rows)[:, off_centre])


def _refuse_standardised(x: Tensor) -> None:
    require(
        not _is_standardised(x),
        f"Columns of `x` have mean 0 and deviation 1 exactly. They were standardised over these nodes, {_LEAK} Scale "
        "each row by itself, or use a mean and deviation from public data.",
    )


def _is_standardised(x: Tensor) -> bool:
    """The tolerance is far below the error of a sample's mean, so draws from a standard normal do not count."""
    rows = len(x)
    if rows < _ENOUGH_ROWS or not x.is_floating_point():
        return False
    tolerance, needed = max(1e-3 / math.sqrt(rows), 1e-6), min(2, x.size(1))
    centred = x[:, x.mean(0).abs() < tolerance]
    centred = centred[:, ((centred.abs() - 1).abs() > 1e-3).any(0)]  # Balanced signs are standard as they are.
    lengths = centred.double().norm(dim=0)
    unit = [(lengths / math.sqrt(count) - 1).abs() < tolerance for count in (rows, rows - 1)]
    return int((unit[0] | unit[1]).sum()) >= needed > 0


def _degree_traces(x: Tensor, edge_index: Tensor, nodes: Tensor) -> tuple[int, int]:
    """Of the columns that ``nodes`` of equal degree share: the most values in one, and the distinct rows of all."""
    values = patterns = 0
    nodes = nodes[:: max(1, len(nodes) // _SAMPLED_ROWS)]
    for ends in edge_index:
        degree, order = ends.bincount(minlength=len(x))[nodes].sort()
        common = degree.bincount()[degree] >= _ROWS_PER_DEGREE
        degree, rows = degree[common], x[nodes[order[common]]]
        changes, same_degree = rows[1:] != rows[:-1], degree[1:] == degree[:-1]
        derived = rows[:, changes.any(0) & ~changes[same_degree].any(0)]
        if derived.numel():
            values = max(values, *(len(column.unique()) for column in derived.T))
            patterns = max(patterns, len(derived.unique(dim=0)))
    return values, patterns


def _is_normalised(weights: Tensor, edge_index: Tensor) -> bool:
    """As in GCN, or to a sum of 1 at each node."""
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
