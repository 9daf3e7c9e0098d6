"""Checked graphs, stable ids, subgraphs and fingerprints: what every method builds on. Internal."""

from lightning_graphtrust.graph.container import Graph, stack
from lightning_graphtrust.graph.convert import from_data, overwrite, to_batch, to_data

__all__ = ["Graph", "from_data", "overwrite", "stack", "to_batch", "to_data"]
