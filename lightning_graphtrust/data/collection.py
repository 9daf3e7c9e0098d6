"""GraphCollectionDataModule."""

from lightning.pytorch import LightningDataModule

from lightning_graphtrust.errors import GraphTrustError


class GraphCollectionDataModule(LightningDataModule):
    def __init__(self) -> None:
        raise GraphTrustError("GraphCollectionDataModule is not available yet.")
