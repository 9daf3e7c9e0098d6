"""Reports and sweeps."""

from argparse import Namespace

from lightning_graphtrust.errors import GraphTrustError


def report(options: Namespace, settings: list[str]) -> None:
    raise GraphTrustError("report is not available yet.")


def sweep(options: Namespace, settings: list[str]) -> None:
    raise GraphTrustError("sweep is not available yet.")
