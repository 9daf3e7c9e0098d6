"""Letting a shard hear only its own nodes."""

import torch
from torch import Tensor

from lightning_graphtrust.certify.votes import ROUNDING, Logits, relative_gap
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.errors import require

PROBE_NODES = 24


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
    linked = torch.rand(PROBE_NODES, PROBE_NODES, generator=generator) < 0.4
    pairs = (linked & (rows[:, None] % 2 == 0) & (rows[:, None] != rows)).nonzero().T.to(probe.x.device)
    # The edges' attributes are those of the probe's first edges, over and over.
    heard = probe.take(rows.to(pairs), torch.arange(pairs.size(1)).to(pairs) % max(1, probe.num_edges), pairs)
    kept = (rows % 4 != 1).to(probe.x.device)  # Half of the listeners go.
    require(
        relative_gap(logits(heard.copy())[kept], logits(heard.subgraph(kept))) <= 10 * ROUNDING,
        "In this model a node changes the scores of the nodes that send to it, or of all: through out-degrees, "
        "reversed or symmetrised edges, PageRank or graph-wide pooling. A poisoned node would then sway every shard. "
        "Use layers that pass messages from source to target, such as GCNConv or SAGEConv, or set own_senders=False "
        "if the graph that you serve is clean.",
    )


def with_intruder(graph: Graph, like: int, features: Tensor, targets: Tensor) -> Graph:
    """With one more node, which has these features, all else from the row ``like``, and an edge to each target."""
    rows, edges = (torch.arange(count, device=targets.device) for count in (graph.num_nodes, graph.num_edges))
    added = torch.stack([torch.full_like(targets, graph.num_nodes), targets])
    grown = graph.take(
        torch.cat([rows, rows[like, None]]),
        torch.cat([edges, torch.zeros_like(targets)]),
        torch.cat([graph.edge_index, added], 1),
    )
    return grown.with_nodes(x=torch.cat([graph.x, features[None].to_sparse() if graph.x.is_sparse else features[None]]))
