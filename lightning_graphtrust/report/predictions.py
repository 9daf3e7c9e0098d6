"""Per-node results as CSV or Parquet, and the PageRank certificate's attacks as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.errors import warn

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def predictions_table(rows: Rows, class_names: Sequence[str] | None) -> list[tuple[str, list[Any]]]:
    """Named columns for the ``Rows`` of a plain pass or of a certificate.

    They are id, label and one probability per class. A certificate adds whether it abstains, one radius per kind of
    change, and its details. An abstention has no label and no radii. A regression has a ``value`` for each
    output, and a multi-label task a ``label_`` of 0 or 1 and a ``p_`` for each label.
    """
    ids, label, probabilities, radius, details = rows
    names = list(class_names or ())
    names += [str(number) for number in range(len(names), probabilities.size(1))]
    if label.dim() == 2:
        return [("id", list(ids)), *_several_outputs(label, probabilities, names), *_further(details)]
    numbers = label.tolist()

    def if_answered(values: list[Any]) -> list[Any]:
        return [None if number < 0 else value for number, value in zip(numbers, values, strict=True)]

    return [
        ("id", list(ids)),
        ("label", if_answered([names[number] for number in numbers])),
        *((f"p_{name}", column) for name, column in zip(names, probabilities.T.tolist(), strict=False)),
        *[("abstains", [number < 0 for number in numbers])] * bool(radius),
        *((f"radius_{kind}", if_answered(values.tolist())) for kind, values in radius.items()),
        *_further(details),
    ]


def _several_outputs(decided: Tensor, probabilities: Tensor, names: list[str]) -> list[tuple[str, list[Any]]]:
    if decided.is_floating_point():
        columns = ["value"] if decided.size(1) == 1 else [f"value_{name}" for name in names]
        return list(zip(columns, decided.T.tolist(), strict=False))
    parts = (("label", decided), ("p", probabilities))
    return [(f"{kind}_{n}", column) for kind, part in parts for n, column in zip(names, part.T.tolist(), strict=False)]


def _further(details: Mapping[str, Any]) -> list[tuple[str, list[Any]]]:
    return [(name, each.tolist() if isinstance(each, Tensor) else list(each)) for name, each in details.items()]


def predictions_csv(rows: Rows, class_names: Sequence[str] | None) -> str:
    header, columns = zip(*predictions_table(rows, class_names), strict=True)
    if escaped := sum(as_text(name) != name for name in columns[0]):
        warn(
            f"{escaped:,} id(s) start with =, +, - or @ and got a leading apostrophe, so that no spreadsheet runs "
            "them. Use --out FILE.parquet for the exact ids."
        )
    return csv_text([header, *zip(*columns, strict=True)])


def flips_csv(attacks: Mapping[tuple[int, int], Sequence[Sequence[str]]], class_names: Sequence[str] | None) -> str:
    """The columns ``label`` and ``rival`` are written as in the per-node file, so that the two can be joined."""
    names = dict(enumerate(class_names or ()))
    rows = ([names.get(own, str(own)), str(rival), *flip] for (own, rival), flips in attacks.items() for flip in flips)
    return csv_text([("label", "rival", "source", "target", "change"), *rows])


def csv_text(rows: Iterable[Iterable[object]], float_format: str = ".6g") -> str:
    """Rows as CSV in which text stays text: it starts no formula, and no new row."""
    lines: list[str] = []
    # The writer quotes only the line breaks that are in its terminator, which has both kinds by default.
    csv.writer(SimpleNamespace(write=lines.append)).writerows((_cell(c, float_format) for c in row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def predictions_parquet(rows: Rows, class_names: Sequence[str] | None) -> bytes:
    """The same columns, with ids and labels exactly as they are."""
    import pyarrow  # Slow to import.
    from pyarrow import parquet

    header, columns = zip(*predictions_table(rows, class_names), strict=True)
    file = io.BytesIO()
    parquet.write_table(pyarrow.table(list(columns), names=list(header)), file)
    return file.getvalue()


def _cell(value: object, float_format: str) -> str:
    if isinstance(value, str):
        return as_text(value)
    if isinstance(value, float):
        return format(value, float_format)
    return "" if value is None else str(value).lower()


def as_text(value: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a user's text as a formula."""
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
