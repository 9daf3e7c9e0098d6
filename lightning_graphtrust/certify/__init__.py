"""Robustness certificates, as functions on tensors and on a ``logits(x, edge_index)`` callable."""

from lightning_graphtrust.certify.collective import collective_counts
from lightning_graphtrust.certify.metrics import CertifiedAccuracy, CertifiedRatio, MeanRadius
from lightning_graphtrust.certify.pagerank import pagerank_margins
from lightning_graphtrust.certify.smoothing.bounds import smoothing_grid
from lightning_graphtrust.certify.smoothing.voting import smoothing_votes

__all__ = [
    "CertifiedAccuracy",
    "CertifiedRatio",
    "MeanRadius",
    "collective_counts",
    "pagerank_margins",
    "smoothing_grid",
    "smoothing_votes",
]
