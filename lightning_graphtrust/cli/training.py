"""The training half of ``graphtrust fit``."""

from contextlib import ExitStack
from pathlib import Path

import yaml
from lightning.pytorch.loggers import CSVLogger, Logger
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust import __version__
from lightning_graphtrust.callbacks import _tracking
from lightning_graphtrust.callbacks._base import CERTIFICATES
from lightning_graphtrust.callbacks._describe import data_sections
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import read_checkpoint
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core.files import write_atomically
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.report import document


def train(cli: GraphTrustCLI, cleanup: ExitStack) -> tuple[RunDir, list[Logger]]:
    """Fit and save. The run is whole before any scoring starts, so an interrupted certificate loses nothing.

    The loggers stay open until ``cleanup`` closes.
    """
    config, unlearning, privacy = cli.config, cli.guarantees.get("unlearning"), cli.guarantees.get("privacy")
    require(
        not unlearning or unlearning.store is None,
        "On the command line the shard store lives in the run directory. Set --run_dir instead of the store.",
    )
    require(
        unlearning or cli.guarantees.keys().isdisjoint(CERTIFICATES) or is_overridden("test_step", cli.model),
        "Certificates are computed when the model is tested. Give it a test_step.",
    )
    if config.ckpt_path:
        read_checkpoint(Path(config.ckpt_path))
    run_dir = RunDir(Path(config.run_dir)) if config.run_dir else RunDir.numbered()
    with run_dir.staging(config.overwrite) as staged:
        trainer = cli.fitting_trainer(str(run_dir.path), CSVLogger(run_dir.path, name=run_dir.logs.name))
        require(
            trainer.world_size == Ranks.current().size,
            "Set the devices with --trainer.devices or in a config file; a piped config is read too late for that.",
        )
        if unlearning:
            unlearning.store = staged.store
        cleanup.push(lambda failure, *_: _tracking.finish(trainer.loggers, failed=failure is not None))
        withheld = bool(privacy) and not config.include_uncovered
        _tracking.start(trainer.loggers, yaml.safe_load(cli.saved_config()), private=withheld)
        trainer.fit(cli.model, cli.datamodule, ckpt_path=config.ckpt_path, weights_only=True)
        if not unlearning:
            trainer.save_checkpoint(staged.checkpoint, weights_only=False)  # With the optimizer and the ledger.
        report = document.new_report() | {"version": __version__} | data_sections(cli.datamodule)
        if privacy:
            require(
                privacy.result and privacy.result.steps >= trainer.global_step,
                "The privacy ledger does not cover these weights. Train privately from the start.",
            )
            report["privacy"] = privacy.result.to_dict()
        write_atomically(staged.config, cli.saved_config().encode())
        document.write_report(staged.report, report)
    return run_dir, trainer.loggers
