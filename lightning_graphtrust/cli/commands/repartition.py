"""Partitioning a run's remaining data afresh."""

from argparse import Namespace

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.report import summary


def repartition(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    print(summary.describe_receipt(run.sharded.repartition(options.partition, options.num_shards).to_dict()))
    run.close()
