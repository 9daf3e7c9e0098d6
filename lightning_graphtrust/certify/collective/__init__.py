"""The collective certificate (Schuchardt et al., ICLR 2021).

An attacker must use one graph against all targets, and each prediction sees only a part of it. That bounds how many
predictions can change, though not which.
"""

from lightning_graphtrust.certify.collective.counts import CollectiveCounts, collective_counts

__all__ = ["CollectiveCounts", "collective_counts"]
