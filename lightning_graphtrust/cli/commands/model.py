"""Training, scoring and exporting a model."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust.cli.launch import device_flags
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.training import train
from lightning_graphtrust.core.files import STATE_SUFFIX
from lightning_graphtrust.errors import require
from lightning_graphtrust.models import exported


def fit(_: Namespace, settings: list[str]) -> None:
    cli = GraphTrustCLI(settings)
    with ExitStack() as cleanup:
        run_dir, loggers = train(cli, cleanup)
        run = Run(run_dir.path, device_flags(settings) + ["--include_uncovered"] * cli.include_uncovered, loggers)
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
    shared = replace(run.report.shared(options.include_uncovered), config={})  # A file's name may say too much.
    current = [claim.key for claim in shared.of("privacy", "certificates") if not claim.stale]
    wanted = [key + STATE_SUFFIX for key in current if getattr(run.cli.guarantees.get(key), "serves", False)]
    states = {name: (run.dir.path / name).read_bytes() for name in wanted if name in run.report.files}
    exported.write_exported(folder, run.module, run.weights, shared.to_dict(), states)
    print(f"Wrote {', '.join([*exported.FILES, *states])} to {folder}.")
    if shared.withheld:
        print("All that ε does not cover was left out.")
    if run.unlearning:
        print("Later requests do not reach this copy. Export again after each one.")


def _can(run: Run, step: str, loader: str) -> bool:
    return is_overridden(step, run.module) and is_overridden(loader, run.datamodule)
