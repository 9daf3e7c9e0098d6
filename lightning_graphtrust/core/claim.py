"""What a result tells the report. Nothing here imports torch, so a stored report opens quickly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, get_args

Kind = Literal["validation", "test", "privacy", "certificates", "unlearning", "audit"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Figure:
    """A number that loggers get as ``KEY_NAME``. ``covered`` says whether a private run's ε covers it."""

    name: str
    value: float
    covered: bool = False


@dataclass(frozen=True)
class Series:
    """``level`` is one value across the chart, held as the point ``(0, value)``. ``labels`` stand beside points."""

    name: str
    points: Sequence[tuple[float, float]]
    style: Literal["line", "dashed", "level", "bars", "dots", "rings"] = "line"
    labels: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    """Either ``series``, or a ``grid`` of shares with one row for each y and one column for each x."""

    key: str
    title: str
    x_label: str
    y_label: str
    note: str
    series: Sequence[Series] = ()
    grid: Sequence[Sequence[float]] = ()
    x_scale: Literal["count", "log_count", "number", "share", "epsilon"] = "count"
    y_scale: Literal["number", "share"] = "share"


@dataclass(frozen=True)
class Table:
    """Rows of text, and the notes below them, each as a name and a sentence."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One finding about one model. The page, the terminal and W&B show nothing else.

    Args:
        kind: Its section in ``report.json``.
        key: Its name there, and the prefix of its figures. For a guarantee, its key in the registry.
        method: The method's name, for people.
        headline: The one figure to remember, as text.
        caption: What that figure means, in a few words.
        aside: A second line for the terminal.
        statement: The guarantee with its conditions.
        not_covered: What a reader might wrongly take it to promise.
        notes: Further findings, each as a name and a sentence.
        figures: The numbers for loggers and sweeps.
        charts: The curves. Series join an earlier claim's chart that has the same key.
        tables: Lists, such as that of the receipts.
        details: The result's ``to_dict()``, which is its section in ``report.json``.
        alert: Why the reader must not rely on it as it stands.
        covered: Whether a private run's ε covers all of it, so that it may be shared.
        public: If not, the part of it that may be.
        weights_digest: The weights that it holds for. The report sets this and the next two.
        data_digest: The data that it was computed on.
        stale: Whether the model or the data has changed since.

    >>> Claim(kind="privacy", key="privacy", method="DP", headline="ε = 2", caption="at δ = 1e-05").stale
    False
    """

    kind: Kind
    key: str
    method: str
    headline: str
    caption: str
    aside: str = ""
    statement: str = ""
    not_covered: Sequence[str] = ()
    notes: Sequence[tuple[str, str]] = ()
    figures: Sequence[Figure] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    alert: str | None = None
    covered: bool = False
    public: Claim | None = None
    weights_digest: str = ""
    data_digest: str = ""
    stale: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Everything but the details, which ``report.json`` holds in their own section."""
        stored = asdict(replace(self, details={}))
        del stored["details"]
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Claim:
        charts = [
            Chart(**chart | {"series": [Series(**each) for each in chart["series"]]}) for chart in stored["charts"]
        ]
        parts = {
            "figures": [Figure(**each) for each in stored["figures"]],
            "charts": charts,
            "tables": [Table(**each) for each in stored["tables"]],
            "public": stored["public"] and cls.from_dict(stored["public"]),
        }
        return cls(**{**stored, **parts})
