"""Checked graphs, their stable ids and their subgraphs."""

from lightning_graphtrust.core.graph.container import EDGE_TYPE, GRAPH_NUMBER, NODE_TYPE, PAIR, Graph, stack
from lightning_graphtrust.core.graph.convert import from_data, from_graphs, overwrite, to_batch, to_data

__all__ = [
    "EDGE_TYPE",
    "GRAPH_NUMBER",
    "NODE_TYPE",
    "PAIR",
    "Graph",
    "from_data",
    "from_graphs",
    "overwrite",
    "stack",
    "to_batch",
    "to_data",
]
