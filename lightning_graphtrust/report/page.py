"""``report.html``: one file that runs no script and loads nothing."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from lightning_graphtrust import __version__
from lightning_graphtrust.core.files import write_atomically
from lightning_graphtrust.report import comparison, document, wording
from lightning_graphtrust.report.charts import Chart, charts_of
from lightning_graphtrust.report.claims import claims_of
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.settings import dotted, redacted


def write_page(path: Path, report: Report, config_text: str) -> None:
    write_atomically(path, run_page(report, config_text))


def run_page(report: Report, config_text: str, *, shared: bool = False, withheld: bool = False) -> bytes:
    """``shared`` marks a copy for others, and ``withheld`` one from which the figures outside ε were taken."""
    config = dotted(redacted(yaml.safe_load(config_text) or {}))
    return _render(
        "run.html",
        charts_of(report),
        report=report,
        claims=claims_of(report, withheld),
        config={key: value for key, value in config.items() if value is not None},
        covered_scores=document.COVERED_TEST_SCORES,
        shared=shared,
        withheld=withheld,
    )


def comparison_page(compared: comparison.Comparison) -> bytes:
    return _render("comparison.html", comparison.charts_of(compared), **{"sweep": None, **compared})


def _render(template: str, charts: Iterable[Chart], **context: Any) -> bytes:
    context |= {
        "figures": [_figure(chart) for chart in charts],
        "version": __version__,
        "written": datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
    }
    return _environment().get_template(template).render(context).encode(errors="replace")


def _figure(chart: Chart) -> Mapping[str, Any]:
    from lightning_graphtrust.report import plots  # Only a page with a chart pays for matplotlib.

    return {"chart": chart, "image": b64encode(plots.draw(chart)).decode(), "pens": list(plots.pens(chart))}


def _setting(value: Any) -> str:
    """As it would be typed after its flag."""
    if isinstance(value, str):
        return value
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10**6).strip()[1:-1]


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
    filters += [document.scores, redacted]
    environment.filters |= {function.__name__: function for function in filters} | {"setting": _setting}
    environment.globals["certificate_names"] = wording.CERTIFICATE_NAMES
    return environment
