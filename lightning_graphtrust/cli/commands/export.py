"""Writing the part of a run that may be shared."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core.files import STATE_SUFFIX
from lightning_graphtrust.core.state import exported_state
from lightning_graphtrust.errors import require
from lightning_graphtrust.models import exported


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
    states = {name: exported_state((run.dir.path / name).read_bytes()) for name in wanted if name in run.report.files}
    exported.write_exported(folder, run.module, run.weights, shared.to_dict(), states)
    print(f"Wrote {', '.join([*exported.FILES, *states])} to {folder}.")
    if shared.withheld:
        print("All that ε does not cover was left out.")
    if run.unlearning:
        print("Later requests do not reach this copy. Export again after each one.")
