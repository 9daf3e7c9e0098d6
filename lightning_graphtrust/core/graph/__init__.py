"""Checked graphs, their stable ids and their subgraphs."""

from lightning_graphtrust.core.graph.container import GRAPH_NUMBER, Graph, stack
from lightning_graphtrust.core.graph.convert import from_data, from_graphs, overwrite, to_batch, to_data

__all__ = ["GRAPH_NUMBER", "Graph", "from_data", "from_graphs", "overwrite", "stack", "to_batch", "to_data"]
