"""The label column and the split column."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lightning_graphtrust.data.classes import in_order
from lightning_graphtrust.data.splits import MASKS
from lightning_graphtrust.data.tables.columns import MISSING, Column, listing
from lightning_graphtrust.data.tables.kinds import too_many
from lightning_graphtrust.data.tables.problems import TableError
from lightning_graphtrust.errors import require, warn

_WHOLE = re.compile(r"(-?\d+)(\.0+|,00?)?")
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d+(e[-+]?\d+)?|\d+e[-+]\d+)", re.IGNORECASE)
_SAVETXT = re.compile(r"-?\d(\.\d+)?e\+0\d", re.IGNORECASE)  # As numpy.savetxt writes whole numbers.
_SPLITS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
_NO_LABEL = (*MISSING, "-1", "unknown", "unlabelled", "unlabeled")
_DECLARE = "If these really are the classes, list them in class_names."


class TooManyClasses(TableError):
    """The labels look like names or amounts."""


class Labels(NamedTuple):
    """``y`` is -1 for an unlabelled node. ``unlabelled`` holds the texts that were read so."""

    y: Tensor
    class_names: list[str]
    unlabelled: list[str]


def read_labels(
    column: Column,
    class_names: Sequence[Any] | None = None,
    unlabelled: Sequence[Any] | None = None,
    lenient: bool = False,
) -> Labels:
    """Classes are ``class_names``, or else the distinct labels in order.

    An empty cell is unlabelled, and so are ``unlabelled`` or, by default, -1, unknown and spellings of a missing value.
    A label outside ``class_names`` is an error or, if ``lenient``, unlabelled.
    """
    require(
        not pa.types.is_nested(column.cells.type),
        f"The {column} holds lists. Multi-label targets are not supported: give each node one class.",
    )
    raw, codes = column.distinct()
    texts = [_spelling(text) for text in raw]
    declared = [str(name) for name in class_names or ()]
    marks = _NO_LABEL if unlabelled is None else ("", *(_likeness(_spelling(str(mark))) for mark in unlabelled))
    absent = {text for text in texts if _likeness(text) in marks} - set(map(_spelling, declared))
    names = declared or _classes(column, texts, codes, absent)
    spellings = [_spelling(name) for name in names]
    number = {_likeness(name): i for i, name in enumerate(spellings)} | {name: i for i, name in enumerate(spellings)}
    if not any(map(_WHOLE.fullmatch, spellings)) and declared:  # Then they may also be the names of labels 0, 1, ...
        number |= {str(i): i for i in range(len(names))}
    y = np.array([-1 if t in absent else number.get(t, number.get(_likeness(t), -2)) for t in texts], np.int64)[codes]
    if lenient and (strange := int((y == -2).sum())):
        warn(f"{strange:,} label(s) in the {column} are not among the model's classes, and are read as unlabelled.")
        y = y.clip(min=-1)
    column.refuse(y == -2, f"is not one of the classes {listing(names)}. Add it to class_names or to unlabelled.")
    if unlabelled is None and not declared and all(re.fullmatch(r"[A-Z]{2}", name) for name in names):
        column.refuse(
            np.array([text == "NA" for text in texts], bool)[codes],
            f"may mean no label, or be a class like {listing(names, 2)}. Set unlabelled to [NA] or to [].",
        )
    return Labels(torch.from_numpy(y), names, sorted(absent - {""}))


def read_split(column: Column) -> dict[str, Tensor]:
    """The three masks. A node with an empty cell is in none."""
    texts, codes = column.distinct()
    parts = np.array([-1 if t.lower() in (*MISSING, "none") else _SPLITS.get(t.lower(), -2) for t in texts])[codes]
    column.refuse(parts == -2, "is not train, val, test or empty. Mend it, or unset split_column to split by id.")
    return {name: torch.from_numpy(parts == number) for number, name in enumerate(MASKS)}


def names_splits(column: Column) -> bool:
    return any(text.lower() in _SPLITS for text in column.distinct()[0])


def _spelling(text: str) -> str:
    """One spelling for what different programs write differently: 1.0 and 1, True and TRUE."""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _SAVETXT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text.capitalize() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text)


def _likeness(text: str) -> str:
    """Equal for labels that differ only in letter case, the width of their characters, spacing or a closing stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.rstrip(".。 \0") or folded


def _classes(column: Column, texts: list[str], codes: np.ndarray, absent: set[str]) -> list[str]:
    names = set(texts) - absent

    def refuse(bad: set[str], problem: str) -> None:
        column.refuse(np.array([text in bad for text in texts], bool)[codes], problem)

    regression = (
        "Regression on tables is not supported: bin the values into classes, or give a file of classes as labels."
    )
    refuse(set(filter(_FRACTION.fullmatch, names)), f"is not a class. {regression} {_DECLARE}")
    refuse(
        {name for name in names if _is_several(name, names)},
        f"looks like several labels. Multi-label targets are not supported: give each node one class. {_DECLARE}",
    )
    whole = all(map(_WHOLE.fullmatch, names))
    labelled = int(np.array([text in names for text in texts], bool)[codes].sum())
    if too_many(len(names), labelled) or len(names) == labelled > 5:
        raise TooManyClasses(
            f"The {column} has {len(names):,} different values in {labelled:,} rows, too many for classes. "
            f"{regression if whole else 'Is label_column the right column?'} {_DECLARE}"
        )
    first: dict[str, str] = {}
    for text in texts:
        if text in names and (other := first.setdefault(_likeness(text), text)) != text:
            refuse(
                {text},
                f"differs from the label {other!r} only in letter case, width, spacing or a full stop. Spell "
                "them alike, or list one or both in class_names.",
            )
    require(
        len(names) > 1,
        f"The {column} needs at least two classes, but has {listing(names) or 'none'}. These values are read as "
        f"unlabelled: {listing(sorted(absent)) or 'none'}. Check label_column, or set unlabelled or class_names.",
    )
    return in_order(names)


def _is_several(name: str, names: set[str]) -> bool:
    """A list in brackets, or parts of which one is also a label by itself."""
    parts = [part.strip() for part in re.split(r"[|;,]", name)]
    return len(parts) > 1 and (bool(re.fullmatch(r"\[.*\]|\{.*\}", name)) or any(part in names for part in parts))
