"""Keeping validation scores that may come from training data off W&B, which is otherwise sent all of them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import WandbLogger

from lightning_graphtrust.errors import warn
from lightning_graphtrust.report import sharing


def filtered_loggers(trainer: Trainer) -> list[WandbLogger]:
    """Those that the command line or a TrustReport has limited to what ε covers."""
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger) and "log_metrics" in vars(logger)]


def limit_validation(trainer: Trainer, safe: Collection[str]) -> None:
    """From now on, these loggers get no validation score but the ``safe`` ones."""
    for logger in filtered_loggers(trainer):
        log = vars(logger)["log_metrics"]
        vars(logger)["log_metrics"] = _Limited(log.log if isinstance(log, _Limited) else log, safe)


@dataclass(frozen=True)
class _Limited:
    log: Callable[..., None]
    safe: Collection[str]

    def __call__(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        unsafe = sharing.other_validation(metrics, self.safe)
        if unsafe:
            warn(f"W&B is not sent {', '.join(unsafe)}, which could not be shown to be free of training data.")
        self.log({name: value for name, value in metrics.items() if name not in unsafe}, step)
