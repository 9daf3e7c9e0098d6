"""A report as W&B shows it: charts, tables, and the two files as an artifact."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning_graphtrust.core.claim import Chart
from lightning_graphtrust.core.files import readable_json
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.charts import charts_of, numbers
from lightning_graphtrust.report.page import run_page


def upload(run: Any, shared: Report) -> None:
    """``shared`` must come from :meth:`Report.shared`."""
    import wandb

    if media := dict(_media(shared)):
        run.log(media)
    artifact = wandb.Artifact(f"trust-report-{run.id}", type="trust-report")
    with TemporaryDirectory() as folder:  # W&B copies added files. Old clients let its `new_file` vanish at exit.
        Path(folder, "report.json").write_bytes(readable_json(shared.to_dict()))
        Path(folder, "report.html").write_bytes(run_page(shared, shared=True))
        artifact.add_dir(folder)
    run.log_artifact(artifact)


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
