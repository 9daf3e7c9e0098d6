"""SocialDataModule."""

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError


class SocialDataModule(GraphDataModule):
    def __init__(self) -> None:
        raise GraphTrustError("SocialDataModule is not available yet.")
