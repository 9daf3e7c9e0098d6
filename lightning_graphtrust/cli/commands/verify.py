"""Checking a store against its receipts and a fresh fit."""

from argparse import Namespace

from lightning_graphtrust.cli.run import Run


def verify(options: Namespace, settings: list[str]) -> None:
    print(Run(options.run_dir, settings).sharded.verify().statement)
