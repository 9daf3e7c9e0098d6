"""The three guarantees, each as a Lightning callback. Their order in the list never matters."""

from lightning_graphtrust.callbacks.privacy import DifferentialPrivacy
from lightning_graphtrust.callbacks.smoothing import SmoothingCertificate
from lightning_graphtrust.callbacks.unlearning import ShardedUnlearning

__all__ = ["DifferentialPrivacy", "ShardedUnlearning", "SmoothingCertificate"]
