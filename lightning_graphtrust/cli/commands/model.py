"""Training a model, and scoring it."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace

from lightning_graphtrust.cli.launch import device_flags
from lightning_graphtrust.cli.lineage import inherit_deletions
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.training import train
from lightning_graphtrust.cli.unseen import choose_data, split_settings
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.observation import record_scores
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


def validate(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    run.validate()
    run.close()


def test(options: Namespace, settings: list[str]) -> None:
    if options.nodes or options.edges:
        return _test_new_nodes(options, settings)
    run = Run(options.run_dir, settings)
    run.test()
    run.close()


def _test_new_nodes(options: Namespace, settings: list[str]) -> None:
    """The report describes the run's own data, so these scores are only printed."""
    flags, others = split_settings(settings)
    run = Run(options.run_dir, others)
    run.datamodule = choose_data(run, options, flags, "test")
    (metrics,) = run.evaluate("test")
    require(metrics, f"{options.nodes} has no labelled node that did not train, so there is nothing to score.")
    shown = replace(run.report, graph=None, claims=run.report.of("privacy"))
    record_scores(shown, "test", metrics, run.cli.privacy, "")
    print(summary.summarise(shown))


def _can(run: Run, step: str, loader: str) -> bool:
    return is_overridden(step, run.module) and is_overridden(loader, run.datamodule)
