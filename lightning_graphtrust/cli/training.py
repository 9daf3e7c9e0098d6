"""The training half of ``graphtrust fit``."""

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger, Logger

from lightning_graphtrust.cli.checkpoints import monitoring_checkpoint, read_checkpoint
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core.files import file_digest, readable_json
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.state import state_files
from lightning_graphtrust.data.description import graph_counts, public_facts, source_digest
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.integration import tracking
from lightning_graphtrust.integration.packages import is_overridden
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.folder import remove
from lightning_graphtrust.report.settings import read_config
from lightning_graphtrust.report.summary import table

_SCRATCH = "checkpoints"


def train(cli: GraphTrustCLI, cleanup: ExitStack) -> tuple[RunDir, list[Logger]]:
    """Fit and save. The run is whole before any scoring starts, so an interrupted certificate loses nothing.

    The run's lock is held, and the loggers stay open, until ``cleanup`` closes.
    """
    config, unlearning = cli.config, cli.unlearning
    require(
        not unlearning or unlearning.store is None,
        "On the command line the shard store lives in the run directory. Set --run_dir instead of the store.",
    )
    require(
        unlearning or not cli.of_kind("certificate") or is_overridden("test_step", cli.model),
        "Certificates are computed when the model is tested. Give it a test_step.",
    )
    run_dir = RunDir(Path(config.run_dir)) if config.run_dir else RunDir.numbered()
    cleanup.enter_context(run_dir.occupied())
    if config.ckpt_path:
        read_checkpoint(Path(config.ckpt_path))
    with run_dir.staging(config.overwrite) as staged:
        trainer = cli.fitting_trainer(
            str(run_dir.path), CSVLogger(run_dir.path, name=run_dir.logs.name), str(staged.path / _SCRATCH)
        )
        require(
            trainer.world_size == Ranks.current().size,
            "Set the devices with --trainer.devices or in a config file; a piped config is read too late for that.",
        )
        if unlearning:
            unlearning.store = staged.store
        cleanup.push(lambda failure, *_: tracking.finish(trainer.loggers, failed=failure is not None))
        tracking.start(trainer.loggers, read_config(cli.saved_config(), "The config"))
        trainer.fit(cli.model, cli.datamodule, ckpt_path=config.ckpt_path, weights_only=True)
        cli.settle_model()
        if choice := getattr(cli.model, "choice", None):
            print(table([("Model", str(choice))]))
        _save(cli, trainer, staged)
    return run_dir, trainer.loggers


def _save(cli: GraphTrustCLI, trainer: Trainer, staged: RunDir) -> None:
    data, config = cli.datamodule, cli.saved_config()
    report = Report(public_facts(data), graph_counts(data), read_config(config, "The config"))
    report.follow_data(source_digest(data))
    files = state_files(cli.guarantees)
    if cli.unlearning:
        report.follow_store(cli.unlearning)
    else:
        report.follow_weights(digest(_keep_weights(cli, trainer, staged.checkpoint)))
        if privacy := cli.privacy:
            require(
                privacy.result and (privacy.result.unit == "edge" or privacy.result.steps >= trainer.global_step),
                "The privacy ledger does not cover these weights. Train privately from the start.",
            )
            report.add_result(privacy.role, privacy.result)
    remove(staged.path / _SCRATCH)
    for name, content in files.items():
        (staged.path / name).write_bytes(content)
    if Ranks.current().leads:
        report.files = {path.name: file_digest(path) for path in staged.path.iterdir() if not path.match("store*")}
    staged.config.write_bytes(config.encode())
    staged.report.write_bytes(readable_json(report.to_dict()))


def _keep_weights(cli: GraphTrustCLI, trainer: Trainer, path: Path) -> dict[str, Any]:
    """Write the run's checkpoint, with the optimizer and the ledger, and return its weights."""
    watcher = monitoring_checkpoint(trainer.checkpoint_callbacks)
    if cli.config.keep == "last":
        if watcher:
            warn(f"The run has the last weights. Pass --keep best for those with the best {watcher.monitor}.")
        trainer.save_checkpoint(path, weights_only=False)
        return cli.model.state_dict()
    require(watcher.best_model_path, f"--keep best found no checkpoint, since {watcher.monitor} was never logged.")
    if not Ranks.current().leads:  # It gets rank 0's run afterwards.
        return {}
    best = read_checkpoint(Path(watcher.best_model_path))
    shutil.copyfile(watcher.best_model_path, path)
    print(table([("Kept", f"epoch {best['epoch'] + 1}, with {watcher.monitor} {float(watcher.best_model_score):.3f}")]))
    return dict(best["state_dict"])
