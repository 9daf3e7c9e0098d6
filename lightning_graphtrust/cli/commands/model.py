"""Training, scoring and exporting a model."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust.cli.launch import device_flags
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.training import train
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.errors import require
from lightning_graphtrust.models import exported
from lightning_graphtrust.report import document


def fit(_: Namespace, settings: list[str]) -> None:
    cli = GraphTrustCLI(settings)
    with ExitStack() as cleanup:
        run_dir, loggers = train(cli, cleanup)
        run = Run(run_dir.path, device_flags(settings), loggers)
        if _can(run, "validation_step", "val_dataloader"):
            run.validate()
        if run.certificates or _can(run, "test_step", "test_dataloader"):
            run.test(*run.certificates.values())
        run.close(cli.config.include_uncovered)


def validate(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    run.validate()
    run.close()


def test(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    run.test()
    run.close()


def export(options: Namespace, _: list[str]) -> None:
    folder: Path = options.out
    require(
        options.overwrite or not any((folder / name).exists() for name in exported.FILES),
        f"{folder} already holds an export. Choose another --out, or pass --overwrite.",
    )
    run = Run(options.run_dir, [])
    document.check_certificates(run.report, weights_digest=digest(run.weights))
    guarantees = document.shareable(run.report, options.include_uncovered)
    exported.write_exported(folder, run.module, run.weights, run.report["data"], guarantees)
    print(f"Wrote {', '.join(exported.FILES)} to {folder}.")
    if run.report["privacy"] and not options.include_uncovered:
        print("Test scores, certificates, counts and receipts are outside ε and were left out.")
    if run.unlearning:
        print("Later requests do not reach this copy. Export again after each one.")


def _can(run: Run, step: str, loader: str) -> bool:
    return is_overridden(step, run.module) and is_overridden(loader, run.datamodule)
