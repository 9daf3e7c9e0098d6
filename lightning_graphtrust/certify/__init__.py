"""Robustness certificates, as functions on tensors and on a ``logits(x, edge_index)`` callable."""

from lightning_graphtrust.certify.bounds import smoothing_grid
from lightning_graphtrust.certify.metrics import CertifiedAccuracy, CertifiedRatio, MeanRadius
from lightning_graphtrust.certify.voting import smoothing_votes

__all__ = ["CertifiedAccuracy", "CertifiedRatio", "MeanRadius", "smoothing_grid", "smoothing_votes"]
