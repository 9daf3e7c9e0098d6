"""Training a model, then scoring and certifying it."""

from argparse import Namespace
from contextlib import ExitStack

from lightning_graphtrust.cli.launch import device_flags
from lightning_graphtrust.cli.lineage import inherit_deletions
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.training import train
from lightning_graphtrust.integration.packages import is_overridden
from lightning_graphtrust.report import summary


def fit(_: Namespace, settings: list[str]) -> None:
    cli = GraphTrustCLI(settings)
    inherit_deletions(cli, settings)
    with ExitStack() as cleanup:
        run_dir, loggers = train(cli, cleanup)
        run = Run(run_dir.path, device_flags(settings) + ["--include_uncovered"] * cli.include_uncovered, loggers)
        if cli.unlearning and cli.unlearning.forgotten_in:
            for receipt in run.report["unlearning"]["receipts"]:
                print(summary.describe_details(f"Kept out, as in {cli.unlearning.forgotten_in}", receipt["details"]))
        if _can(run, "validation_step", "val_dataloader"):
            run.validate()
        if run.certificates or _can(run, "test_step", "test_dataloader"):
            run.test(*run.certificates.values())
        run.close()


def _can(run: Run, step: str, loader: str) -> bool:
    return is_overridden(step, run.module) and is_overridden(loader, run.datamodule)
