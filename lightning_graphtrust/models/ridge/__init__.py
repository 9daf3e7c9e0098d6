"""``arch="ridge"``: a regression on propagated features that is solved in closed form."""

from lightning_graphtrust.models.ridge.network import RidgeNetwork

__all__ = ["RidgeNetwork"]
