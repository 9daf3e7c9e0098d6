"""What a tracking service may be sent during a private run: a list of what is safe, not of what is not."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from lightning_graphtrust.errors import warn
from lightning_graphtrust.integration.packages import is_a

_LOCAL = ("loggers.CSVLogger", "loggers.TensorBoardLogger", "loggers.logger.DummyLogger")
_VALIDATION = re.compile(r"val([_/].*)?")
_PUBLIC = re.compile(r"epoch|step|lr-.*|\w*privacy_(epsilon|delta|steps|noise_multiplier)")


def keep_to_epsilon(loggers: Iterable[Any], covers: Callable[[str], bool] | None = None) -> None:
    """From now on, loggers that may send their logs away get only public metrics, and W&B no console output.

    Args:
        loggers: Those that write CSV or TensorBoard files are left as they are.
        covers: Whether ε covers the validation score of this name, which is then sent too.
    """
    for logger in (each for each in loggers if not is_a(each, *_LOCAL)):
        vars(logger)["log_metrics"] = _Filter(logger, covers)
        if is_a(logger, "loggers.WandbLogger"):
            _stop_console(logger)


def is_filtered(logger: object) -> bool:
    return isinstance(vars(logger).get("log_metrics"), _Filter)


@dataclass(frozen=True)
class _Filter:
    logger: Any
    covers: Callable[[str], bool] | None

    def __call__(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        unsafe = [name for name in metrics if _VALIDATION.fullmatch(name) and not (self.covers and self.covers(name))]
        if unsafe:
            who = type(self.logger).__name__
            warn(f"{who} is not sent {', '.join(unsafe)}, which could not be shown to be free of training data.")
        listed = (name for name in metrics if _PUBLIC.fullmatch(name) or _VALIDATION.fullmatch(name))
        if sent := {name: metrics[name] for name in listed if name not in unsafe}:
            type(self.logger).log_metrics(self.logger, sent, step)


@rank_zero_only
def _stop_console(logger: Any) -> None:
    """In a user's own Trainer the run is open before any callback is called, and only this ends its capture."""
    if stop := getattr(logger.experiment, "_console_stop", None):
        stop()
    else:
        warn('W&B may record the console, which shows figures outside ε. Give it settings={"console": "off"}.')
