"""Keeping W&B to what ε covers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lightning_graphtrust.errors import warn
from lightning_graphtrust.integration.tracking import wandb_loggers
from lightning_graphtrust.report import sharing


@rank_zero_only
def keep_to_epsilon(loggers: list[Logger]) -> None:
    """From now on, W&B gets only the metrics that are known to be safe, and no console output."""
    for logger in wandb_loggers(loggers):
        vars(logger)["log_metrics"] = partial(_log_covered, logger)
        # In a user's own Trainer the run is open before any callback is called, and only this ends its capture.
        if stop := getattr(logger.experiment, "_console_stop", None):
            stop()
        else:
            warn('W&B may record the console, which shows figures outside ε. Give it settings={"console": "off"}.')


def _log_covered(logger: WandbLogger, metrics: Mapping[str, Any], step: int | None = None) -> None:
    if covered := sharing.covered(metrics):
        type(logger).log_metrics(logger, covered, step)
