"""DataModules for named data sets, your own graphs and tables, and collections of graphs."""

from lightning_graphtrust.core.transforms import NormalizeRows
from lightning_graphtrust.data.citation import CitationDataModule
from lightning_graphtrust.data.collection import GraphCollectionDataModule
from lightning_graphtrust.data.evolving import EvolvingDataModule
from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.data.social import SocialDataModule
from lightning_graphtrust.data.synthetic import SyntheticDataModule
from lightning_graphtrust.data.table import TableDataModule

__all__ = [
    "CitationDataModule",
    "EvolvingDataModule",
    "GraphCollectionDataModule",
    "GraphDataModule",
    "NormalizeRows",
    "SocialDataModule",
    "SyntheticDataModule",
    "TableDataModule",
]
