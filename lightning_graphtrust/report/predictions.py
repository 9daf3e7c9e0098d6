"""Per-node results as CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from torch import Tensor

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def predictions_csv(rows: Any, class_names: Sequence[str] | None) -> str:
    """The text of the file, for a certificate's ``Rows`` or a plain pass's ``Predictions``."""
    text = io.StringIO()
    ids, label, probabilities, *certified = rows
    write_predictions(text, ids, label, probabilities, class_names, *certified)
    return text.getvalue()


def write_predictions(
    file: TextIO,
    ids: Sequence[str],
    label: Tensor,
    probabilities: Tensor,
    class_names: Sequence[str] | None,
    radius: Mapping[str, Tensor] | None = None,
    details: Mapping[str, Tensor | list[Any]] | None = None,
) -> None:
    """Columns: id, label and one probability per class.

    A certificate adds whether it abstains, one radius per kind of change, and its details. An abstention has an empty
    label and empty radii.
    """
    names = list(class_names or ())
    names += [str(number) for number in range(len(names), probabilities.size(1))]
    radii = {f"radius_{kind}": values.tolist() for kind, values in (radius or {}).items()}
    more = {name: each.tolist() if isinstance(each, Tensor) else each for name, each in (details or {}).items()}
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "label", *(f"p_{name}" for name in names), *(["abstains", *radii] if radii else []), *more])
    for row, (node, number, shares) in enumerate(zip(ids, label.tolist(), probabilities.tolist(), strict=True)):
        cells = [node, names[number] if number >= 0 else None, *shares]
        if radii:
            cells += [number < 0, *(None if number < 0 else values[row] for values in radii.values())]
        writer.writerow(map(_cell, [*cells, *(values[row] for values in more.values())]))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return _as_text(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else str(value).lower()


def _as_text(value: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a user's text as a formula."""
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
