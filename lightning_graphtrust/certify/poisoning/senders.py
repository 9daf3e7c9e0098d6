"""Letting a shard hear only its own nodes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_graphtrust.certify.votes import ROUNDING, Logits, relative_gap
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import Column
from lightning_graphtrust.errors import require

PROBE_NODES = 24
_LOUD = 1e3


def heard_from(graph: Graph, senders: Tensor) -> Graph:
    """All nodes, with the self-loops and the edges that start at one of the mask's nodes."""
    source, target = graph.edge_index
    return graph.keep_edges(senders[source] | (source == target))


def require_silent_listeners(logits: Logits, probe: Graph) -> None:
    """Refuse a model in which a node that only receives edges can still change another node's scores.

    Args:
        probe: A made-up graph with ``PROBE_NODES`` nodes.
    """
    rows, generator = torch.arange(PROBE_NODES), torch.Generator().manual_seed(0)
    is_sender, is_suspect = rows % 2 == 0, rows % 4 == 1  # The suspects are half of the listeners.
    linked = torch.rand(PROBE_NODES, PROBE_NODES, generator=generator) < 0.4
    linked[:, 1], linked[:, 5], linked[0, ~is_suspect] = True, False, True  # Two hold the extremes of the degrees.
    pairs = (linked & is_sender[:, None] & (rows[:, None] != rows)).nonzero().T.to(probe.x.device)
    # The edges' attributes are those of the probe's first edges, over and over.
    heard = probe.take(rows.to(pairs), torch.arange(pairs.size(1)).to(pairs) % max(1, probe.num_edges), pairs)
    is_suspect = is_suspect.to(pairs.device)
    if not heard.x.is_floating_point():  # Codes cannot be made larger, so the others get the smallest.
        heard = heard.with_nodes(x=heard.x * is_suspect.view(-1, *[1] * (heard.x.dim() - 1)))
    loud = Graph(
        pairs, _loud(heard.nodes, is_suspect, -1), _loud(heard.edges, is_suspect[pairs[1]], 1), heard.constants
    )
    alone = logits(heard.subgraph(~is_suspect))
    require(
        all(relative_gap(alone, logits(each.copy())[~is_suspect]) <= 10 * ROUNDING for each in (heard, loud)),
        "In this model a node changes the scores of the nodes that send to it, or of all: through out-degrees, "
        "reversed or symmetrised edges, PageRank or statistics of the whole graph. A poisoned node would then sway "
        "every shard. Use layers that pass messages from source to target, such as GCNConv or SAGEConv, or set "
        "own_senders=False if the graph that you serve is clean.",
    )


def _loud(columns: dict[str, Column], chosen: Tensor, sign: int) -> dict[str, Column]:
    """With the extremes of every real-valued column in the chosen rows: huge, and by turns tiny or negative."""
    factors = torch.tensor([_LOUD, sign / _LOUD, sign * _LOUD], device=chosen.device)[chosen.cumsum(0) % 3]
    factors = torch.where(chosen, factors, 1)
    return {
        name: column * factors.to(column.dtype).view(-1, *[1] * (column.dim() - 1))
        if isinstance(column, Tensor) and column.is_floating_point() and name != "y"
        else column
        for name, column in columns.items()
    }


def with_intruders(graph: Graph, features: list[Tensor], targets: Tensor) -> Iterator[Graph]:
    """In turn, the graph with one more node of each of these features, which has an edge to every target.

    Its other attributes are those of the first node and edge. Each graph is valid only until the next.
    """
    rows, edges = (torch.arange(count, device=targets.device) for count in (graph.num_nodes, graph.num_edges))
    added = torch.stack([torch.full_like(targets, graph.num_nodes), targets])
    edge_index = torch.cat([graph.edge_index, added], 1)
    grown = graph.take(torch.cat([rows, rows[:1]]), torch.cat([edges, torch.zeros_like(targets)]), edge_index)
    for row in features:
        if graph.x.is_sparse:
            yield grown.with_nodes(x=torch.cat([graph.x, row[None].to_sparse()]).coalesce())
        else:
            grown.x[-1] = row
            yield grown
