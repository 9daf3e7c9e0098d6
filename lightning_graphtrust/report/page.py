"""``report.html``: one file that runs no script and loads nothing."""

from base64 import b64encode
from collections.abc import Mapping
from datetime import datetime, timezone
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lightning_graphtrust import __version__
from lightning_graphtrust.core.claim import Chart
from lightning_graphtrust.report import charts, comparison, wording
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.settings import as_typed, redacted

_UNCLAIMED = {
    "privacy": "Training was not private, so the weights may reveal the training data.",
    "certificates": "No prediction is proven to withstand a change to the graph.",
    "unlearning": "To remove training data, train this model again from scratch.",
}


def run_page(report: Report, shared: bool = False) -> bytes:
    """``shared`` marks a copy for others."""
    figures = [
        _figure(chart, claim.stale, report.private and not claim.covered) for chart, claim in charts.charts_of(report)
    ]
    config = {key: value for key, value in report.config.items() if value is not None}
    return _render("run.html", figures=figures, report=report, config=config, unclaimed=_UNCLAIMED, shared=shared)


def comparison_page(compared: comparison.Comparison) -> bytes:
    figures = [_figure(chart, False, bool(compared["composed"])) for chart in comparison.charts_of(compared)]
    return _render("comparison.html", figures=figures, **{"sweep": None, **compared})


def _render(template: str, **context: Any) -> bytes:
    context |= {"version": __version__, "written": datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC")}
    return _environment().get_template(template).render(context).encode(errors="replace")


def _figure(chart: Chart, stale: bool, outside_epsilon: bool) -> Mapping[str, Any]:
    from lightning_graphtrust.report import plots  # Only a page with a chart pays for matplotlib.

    image, pens = b64encode(plots.draw(chart)).decode(), list(plots.pens(chart))
    return {"chart": chart, "image": image, "pens": pens, "stale": stale, "outside_epsilon": outside_epsilon}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: list[Any] = [wording.counted, wording.epsilon, wording.percent, wording.sentence_case, wording.words]
    filters += [wording.stale_notice, charts.description, charts.numbers, charts.value_text, as_typed, redacted]
    environment.filters |= {function.__name__: function for function in filters}
    environment.globals["titles"] = wording.TITLES
    return environment
