"""Per-node results as CSV."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import TextIO

from torch import Tensor

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def write_predictions(
    file: TextIO,
    ids: Sequence[str],
    label: Tensor,
    probabilities: Tensor,
    class_names: Sequence[str] | None,
    radius: Mapping[str, Tensor] | None = None,
) -> None:
    """Columns: id, label, one probability per class and, for a vote, whether it abstains and one radius per kind.

    An abstention has an empty label and empty radii.
    """
    names = list(class_names or ())
    names += [str(number) for number in range(len(names), probabilities.size(1))]
    radii = {f"radius_{kind}": values.tolist() for kind, values in (radius or {}).items()}
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["id", "label", *(f"p_{name}" for name in names), *(["abstains", *radii] if radii else [])])
    for row, (node, number, shares) in enumerate(zip(ids, label.tolist(), probabilities.tolist(), strict=True)):
        cells = [_as_text(node), _as_text(names[number]) if number >= 0 else "", *(f"{p:.6g}" for p in shares)]
        if radii:
            cells += [str(number < 0).lower(), *("" if number < 0 else values[row] for values in radii.values())]
        writer.writerow(cells)


def _as_text(value: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a user's text as a formula."""
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
