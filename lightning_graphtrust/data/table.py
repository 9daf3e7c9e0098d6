"""TableDataModule."""

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError


class TableDataModule(GraphDataModule):
    def __init__(self) -> None:
        raise GraphTrustError("TableDataModule is not available yet.")
