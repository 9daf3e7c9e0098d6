"""What the loggers are told about a run."""

from typing import Any

from lightning.pytorch.loggers import Logger

from lightning_graphtrust.report.document import Report


def start(loggers: list[Logger], config: dict[str, Any], private: bool) -> None:
    """Before training."""


def publish(loggers: list[Logger], report: Report, config_text: str) -> None:
    """At the close of a fit."""
