"""Class names that a private model may publish."""

import re
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from lightning_graphtrust.errors import require


def in_order(names: Collection[str]) -> list[str]:
    """Sorted, and as numbers if all are whole numbers."""
    whole = all(re.fullmatch(r"-?\d+", name) for name in names)
    return sorted(names, key=(lambda name: (int(name), name)) if whole else None)


def training_only(names: list[str], held_out: Iterable[int], numbered: bool) -> list[str]:
    """The classes that ``public_classes`` leaves out."""
    seen = set(held_out)
    return names[max(seen, default=-1) + 1 :] if numbered else [name for i, name in enumerate(names) if i not in seen]


def public_classes(names: list[str], held_out: Iterable[int], numbered: bool, width: int | None = None) -> list[str]:
    """The classes that can be named without looking at a training record.

    Args:
        names: The classes of all records.
        held_out: The labels of the records that do not train. A negative one means unlabelled.
        numbered: Whether the labels were given as class numbers, which keep their meaning.
        width: The number of outputs of a module that is built already. It declares numbered classes.

    >>> public_classes(["common", "rare", "usual"], [2, 0, -1], numbered=False)
    ['common', 'usual']
    """
    seen = {label for label in held_out if label >= 0}
    if numbered:
        public = [str(number) for number in range(max(width or 0, max(seen, default=-1) + 1))]
    else:
        public = in_order({names[label] for label in seen})
    require(
        set(public) >= set(names) or (len(public) > 1 and width in (None, len(public))),
        "Some classes occur only among the training records, so a private model may not show that they exist. "
        "Declare all classes with class_names, from what you know without the data.",
    )
    return public


def relabelled(y: Tensor, names: list[str], kept: list[str]) -> Tensor:
    """Labels among ``names`` as labels among ``kept``, and -1 for the other classes."""
    position = {name: number for number, name in enumerate(kept)}
    return torch.tensor([*(position.get(name, -1) for name in names), -1], device=y.device)[y.clamp(min=-1)]
