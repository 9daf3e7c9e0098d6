"""Figures and names, as the page and the terminal write them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

TITLES = {"privacy": "Private", "certificates": "Certified", "unlearning": "Forgets"}
_SCORE_NAMES = {"macro_f1": "macro-F1", "auroc": "AUROC", "micro_auroc": "micro-AUROC", "r2": "R²", "mae": "MAE"}
_REPEATED_BY = {"validation": "validate", "test": "test", "certificates": "certify", "audit": "audit"}


def epsilon(value: float) -> str:
    """Rounded up, so that it never claims more than the accountant does."""
    return f"{math.ceil(value * 100) / 100:g}" if math.isfinite(value) else "∞"


def percent(share: float) -> str:
    return f"{share:.1%}"


def words(key: str) -> str:
    return _SCORE_NAMES.get(key, key.replace("_", " "))


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:] if text[:1].isascii() else text


def counted(number: float, plural: str) -> str:
    """``counted(1, "edge_deletions")`` is "1 edge deletion"."""
    if plural == "attack_strength":  # A level, not a number of changes.
        return f"attack strength {number:g}"
    head, space, tail = words(plural).partition(" per ")
    return f"{number:,.10g} {head.removesuffix('s') if number == 1 else head}{space}{tail}"


def budget(changes: Mapping[str, int]) -> str:
    return " with ".join(counted(number, kind) for kind, number in changes.items()) or "radius 0"


def shards(numbers: Sequence[int]) -> str:
    """How many, and which: ``shards([0, 3])`` is "2 (numbers 0, 3)"."""
    return f"{len(numbers)} (number{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))})" if numbers else "none"


def points(curve: Mapping[Any, float]) -> list[tuple[float, float]]:
    """A stored curve, whose keys JSON has turned into text, in rising order."""
    return sorted((float(key), value) for key, value in curve.items())


def certified_at(certificate: Mapping[str, Any], radius: float) -> float:
    """The certified accuracy at a radius. What holds at a larger one holds here too, and beyond the last, nothing."""
    return next((share for at, share in points(certificate["certified_accuracy"]) if at >= radius), 0.0)


def stale_notice(kind: str) -> str:
    advice = f" Run `graphtrust {_REPEATED_BY[kind]}` again." if kind in _REPEATED_BY else ""
    return f"The model or its data has changed, so this no longer holds.{advice}"
