"""HashCertificate."""

from lightning_graphtrust.callbacks._base import Guarantee
from lightning_graphtrust.errors import GraphTrustError


class HashCertificate(Guarantee):
    role = "edge_hash"

    def __init__(self) -> None:
        raise GraphTrustError("HashCertificate is not available yet.")
