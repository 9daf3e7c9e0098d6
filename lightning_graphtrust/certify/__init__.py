"""Robustness certificates, as functions on tensors, and the parts from which to build another."""

from lightning_graphtrust.certify.certifier import Certifier
from lightning_graphtrust.certify.collective import collective_counts
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.metrics import CertifiedAccuracy, CertifiedRatio, MeanRadius
from lightning_graphtrust.certify.pagerank import pagerank_margins
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.certify.smoothing.bounds import smoothing_grid
from lightning_graphtrust.certify.smoothing.voting import smoothing_votes
from lightning_graphtrust.certify.votes import count_votes, majority, serving

__all__ = [
    "CertificateResult",
    "CertifiedAccuracy",
    "CertifiedRatio",
    "Certifier",
    "Context",
    "MeanRadius",
    "Rows",
    "collective_counts",
    "count_votes",
    "majority",
    "pagerank_margins",
    "serving",
    "smoothing_grid",
    "smoothing_votes",
]
