"""PageRankCertificate."""

from lightning_graphtrust.callbacks._base import Guarantee
from lightning_graphtrust.errors import GraphTrustError


class PageRankCertificate(Guarantee):
    role = "pagerank"

    def __init__(self) -> None:
        raise GraphTrustError("PageRankCertificate is not available yet.")
