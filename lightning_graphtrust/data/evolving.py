"""EvolvingDataModule."""

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError


class EvolvingDataModule(GraphDataModule):
    def __init__(self) -> None:
        raise GraphTrustError("EvolvingDataModule is not available yet.")
