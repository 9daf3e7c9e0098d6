"""TrustReport."""

from lightning.pytorch import Callback

from lightning_graphtrust.errors import GraphTrustError


class TrustReport(Callback):
    def __init__(self) -> None:
        raise GraphTrustError("TrustReport is not available yet.")
