"""Checked graphs, their stable ids and their subgraphs."""

from lightning_graphtrust.core.graph.container import Graph, stack
from lightning_graphtrust.core.graph.convert import from_data, overwrite, to_batch, to_data

__all__ = ["Graph", "from_data", "overwrite", "stack", "to_batch", "to_data"]
