"""Testing a run empirically."""

from argparse import Namespace

from lightning_graphtrust.errors import GraphTrustError


def audit(options: Namespace, settings: list[str]) -> None:
    raise GraphTrustError("audit is not available yet.")
