"""Scoring a run's validation nodes."""

from argparse import Namespace

from lightning_graphtrust.cli.run import Run


def validate(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    run.validate()
    run.close()
