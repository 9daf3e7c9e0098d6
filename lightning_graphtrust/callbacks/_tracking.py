"""What the loggers are told about a run, and what the W&B client is kept from recording by itself."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lightning_graphtrust.core.claim import Chart
from lightning_graphtrust.core.files import readable_json
from lightning_graphtrust.errors import GraphTrustError, warn
from lightning_graphtrust.integration.packages import is_a
from lightning_graphtrust.report import sharing
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.charts import charts_of, numbers
from lightning_graphtrust.report.page import run_page
from lightning_graphtrust.report.settings import dotted, redacted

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
def start(loggers: list[Logger], config: dict[str, Any], private: bool) -> None:
    """Open the W&B run, with the resolved config. ``private`` holds back the metrics that ε does not cover."""
    for logger in _wandb_loggers(loggers):
        import wandb

        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        arguments = logger._wandb_init
        arguments["settings"] = dict(arguments.get("settings") or {}) | _DISCREET
        arguments["save_code"] = False
        if arguments.get("anonymous") is None:  # Lightning always passes it, and the client then warns of it.
            arguments.pop("anonymous", None)
        arguments["config"] = dict(arguments.get("config") or {}) | dotted(redacted(config))
        vars(logger)["log_hyperparams"] = _ignore  # Lightning would log the module's share again, under other names.
        try:
            _ = logger.experiment
        except wandb.Error as error:
            raise GraphTrustError(
                f"W&B did not start ({error}). Run `wandb login`, or set WANDB_MODE=offline."
            ) from error
    if private:
        keep_to_epsilon(loggers)


@rank_zero_only
def keep_to_epsilon(loggers: list[Logger]) -> None:
    """From now on, W&B gets only the metrics that are known to be safe, and no console output."""
    for logger in _wandb_loggers(loggers):
        vars(logger)["log_metrics"] = partial(_log_covered, logger)
        # In a user's own Trainer the run is open before any callback is called, and only this ends its capture.
        if stop := getattr(logger.experiment, "_console_stop", None):
            stop()
        else:
            warn('W&B may record the console, which shows figures outside ε. Give it settings={"console": "off"}.')


@rank_zero_only
def publish(loggers: list[Logger], report: Report, include_uncovered: bool = False) -> None:
    """Every logger gets the same closing metrics. W&B also gets the charts, and the report as an artifact."""
    shared = report.shared(include_uncovered)
    for logger in loggers:
        type(logger).log_metrics(logger, shared.metrics())  # Past the filter by names, since the claims know better.
        logger.save()
    for logger in _wandb_loggers(loggers):
        import wandb

        run = logger.experiment
        if media := dict(_media(shared)):
            run.log(media)
        artifact = wandb.Artifact(f"trust-report-{run.id}", type="trust-report")
        for name, content in (
            ("report.json", readable_json(shared.to_dict())),
            ("report.html", run_page(shared, shared=True)),
        ):
            with artifact.new_file(name, "wb") as file:
                file.write(content)
        run.log_artifact(artifact)


@rank_zero_only
def finish(loggers: list[Logger], failed: bool) -> None:
    """End the W&B run, which the next fit in this process would otherwise write into."""
    for logger in _wandb_loggers(loggers):
        if logger._experiment is not None:
            logger._experiment.finish(exit_code=int(failed))


def _wandb_loggers(loggers: list[Logger]) -> list[Any]:
    return [logger for logger in loggers if is_a(logger, "loggers.WandbLogger")]


def _ignore(*_: Any, **__: Any) -> None:
    pass


def _log_covered(logger: WandbLogger, metrics: Mapping[str, Any], step: int | None = None) -> None:
    if covered := sharing.covered(metrics):
        type(logger).log_metrics(logger, covered, step)


def _media(report: Report) -> Iterator[tuple[str, Any]]:
    import wandb

    for chart, claim in charts_of(report):
        if not claim.stale:
            yield f"charts/{chart.key}", _plot(chart)
    for table in (table for claim in report.claims for table in claim.tables if table.rows):
        yield f"tables/{table.title.lower()}", wandb.Table(columns=list(table.columns), data=list(table.rows))


def _plot(chart: Chart) -> Any:
    """A line plot with its table. A heat map is a table alone."""
    import wandb

    columns, rows = numbers(chart)
    if chart.grid:
        return wandb.Table(columns=list(columns), data=rows)
    places = [x for _, x, _ in rows if x is not None]
    rows = [[name, at, y] for name, x, y in rows for at in ((min(places), max(places)) if x is None else (x,))]
    table = wandb.Table(columns=list(columns), data=rows)
    return wandb.plot.line(table, chart.x_label, chart.y_label, stroke=columns[0], title=chart.title)
