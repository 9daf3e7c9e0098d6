"""The guarantees and their report, each as a Lightning callback. Their order in the list never matters."""

from lightning_graphtrust.callbacks.certificate import Certificate
from lightning_graphtrust.callbacks.distilled import DistilledCertificate
from lightning_graphtrust.callbacks.edge_hash import HashCertificate
from lightning_graphtrust.callbacks.edge_privacy import EdgePrivacy
from lightning_graphtrust.callbacks.pagerank import PageRankCertificate
from lightning_graphtrust.callbacks.poisoning import PoisoningCertificate
from lightning_graphtrust.callbacks.privacy import DifferentialPrivacy
from lightning_graphtrust.callbacks.report import TrustReport
from lightning_graphtrust.callbacks.smoothing import SmoothingCertificate
from lightning_graphtrust.callbacks.unlearning import ShardedUnlearning

__all__ = [
    "Certificate",
    "DifferentialPrivacy",
    "DistilledCertificate",
    "EdgePrivacy",
    "HashCertificate",
    "PageRankCertificate",
    "PoisoningCertificate",
    "ShardedUnlearning",
    "SmoothingCertificate",
    "TrustReport",
]
