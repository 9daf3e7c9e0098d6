"""DataModules for node classification."""

from lightning_graphtrust.data.citation import CitationDataModule
from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.data.synthetic import SyntheticDataModule

__all__ = ["CitationDataModule", "GraphDataModule", "SyntheticDataModule"]
