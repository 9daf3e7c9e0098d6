"""LightningModules and their networks."""

from lightning_graphtrust.models.exported import load_exported
from lightning_graphtrust.models.graph_classifier import GraphClassifier
from lightning_graphtrust.models.node_classifier import NodeClassifier
from lightning_graphtrust.models.propagation import PageRankPropagation

__all__ = ["GraphClassifier", "NodeClassifier", "PageRankPropagation", "load_exported"]
