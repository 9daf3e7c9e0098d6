"""Whole-graph embeddings: spectral ones, and homomorphism densities that can be released privately."""

from lightning_graphtrust.embed.adoge import ADOGE
from lightning_graphtrust.embed.attacks import Reidentification
from lightning_graphtrust.embed.densities import HomomorphismDensities
from lightning_graphtrust.embed.plots import plot_alignment, plot_spectral_density
from lightning_graphtrust.embed.release import PrivacyReport, Release
from lightning_graphtrust.embed.transforms import AddEmbedding

__all__ = [
    "ADOGE",
    "AddEmbedding",
    "HomomorphismDensities",
    "PrivacyReport",
    "Reidentification",
    "Release",
    "plot_alignment",
    "plot_spectral_density",
]
