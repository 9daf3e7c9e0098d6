"""GraphClassifier."""

from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.models.scoring import Scorer


class GraphClassifier(Scorer):
    graph_level = True

    def __init__(self) -> None:
        raise GraphTrustError("GraphClassifier is not available yet.")
