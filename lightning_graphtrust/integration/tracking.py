"""What the loggers are told about a run, and what the W&B client is kept from recording by itself."""

import os
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.integration.packages import is_a
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.upload import upload

_DISCREET = {
    "console": "off",  # The terminal shows scores, counts, and the ids in an error.
    "x_disable_meta": True,  # The command line.
    "x_disable_machine_info": True,
    "x_disable_stats": True,  # Memory use tells the size of the graph.
    "x_save_requirements": False,  # A requirement's URL may hold a token.
    "disable_git": True,  # An uncommitted change may hold data.
    "disable_code": True,
    "save_code": False,
}


@rank_zero_only
def start(loggers: list[Logger], config: dict[str, Any]) -> None:
    """Open the W&B run, with the resolved config."""
    for logger in wandb_loggers(loggers):
        import wandb

        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        arguments = logger._wandb_init
        arguments["settings"] = dict(arguments.get("settings") or {}) | _DISCREET
        arguments["save_code"] = False
        if arguments.get("anonymous") is None:  # Lightning always passes it, and the client then warns of it.
            arguments.pop("anonymous", None)
        arguments["config"] = dict(arguments.get("config") or {}) | config
        vars(logger)["log_hyperparams"] = lambda *_, **__: None  # Lightning would log them again, under other names.
        try:
            _ = logger.experiment
        except wandb.Error as error:
            raise GraphTrustError(
                f"W&B did not start ({error}). Run `wandb login`, or set WANDB_MODE=offline."
            ) from error


@rank_zero_only
def publish(loggers: list[Logger], report: Report, include_uncovered: bool = False) -> None:
    """Every logger gets the same closing metrics. W&B also gets the charts, and the report as an artifact."""
    shared = report.shared(include_uncovered)
    for logger in loggers:
        type(logger).log_metrics(logger, shared.metrics())  # Past the filter by names, since the claims know better.
        logger.save()
    for logger in wandb_loggers(loggers):
        upload(logger.experiment, shared)


@rank_zero_only
def finish(loggers: list[Logger], failed: bool) -> None:
    """End the W&B run, which the next fit in this process would otherwise write into."""
    for logger in wandb_loggers(loggers):
        if logger._experiment is not None:
            logger._experiment.finish(exit_code=int(failed))


def wandb_loggers(loggers: list[Logger]) -> list[Any]:
    return [logger for logger in loggers if is_a(logger, "loggers.WandbLogger")]
