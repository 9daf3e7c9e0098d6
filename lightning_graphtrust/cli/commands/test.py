"""Scoring a run's test nodes."""

from argparse import Namespace

from lightning_graphtrust.cli.run import Run


def test(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    run.test()
    run.close()
