"""Embedding whole graphs."""

from argparse import Namespace

from lightning_graphtrust.errors import GraphTrustError


def embed(options: Namespace, settings: list[str]) -> None:
    raise GraphTrustError("embed is not available yet.")
