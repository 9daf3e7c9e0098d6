"""Figures and names, as the page and the terminal write them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

CERTIFICATE_NAMES = {"smoothing": "Randomized smoothing", "edge_hash": "Edge hashing", "pagerank": "PageRank"}
_SCORE_NAMES = {"macro_f1": "macro-F1", "auroc": "AUROC"}


def epsilon(value: float) -> str:
    """Rounded up, so that it never claims more than the accountant does."""
    return f"{math.ceil(value * 100) / 100:g}" if math.isfinite(value) else "∞"


def percent(share: float) -> str:
    return f"{share:.1%}"


def words(key: str) -> str:
    return _SCORE_NAMES.get(key, key.replace("_", " "))


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:] if text[:1].isascii() else text


def counted(number: int, plural: str) -> str:
    """``counted(1, "edge_deletions")`` is "1 edge deletion"."""
    if plural == "attack_strength":  # A level, not a number of changes.
        return f"attack strength {number}"
    head, space, tail = words(plural).partition(" per ")
    return f"{number:,} {head.removesuffix('s') if number == 1 else head}{space}{tail}"


def budget(changes: Mapping[str, int]) -> str:
    return " with ".join(counted(number, kind) for kind, number in changes.items()) or "radius 0"


def caveats(role: str, certificate: Mapping[str, Any]) -> Iterator[str]:
    """What makes a certificate's curve lower, or higher, than its method alone would."""
    if role != "pagerank" and certificate.get("abstained"):
        yield f"The vote abstains on {percent(certificate['abstained'])} of the test set, which counts as wrong."
    if (total := certificate["settings"].get("global_budget")) is not None:
        yield f"At every radius, the attacker has at most {counted(total, 'flips')} in the whole graph."
    if certificate.get("no_flip_share"):
        yield f"This budget allows {percent(certificate['no_flip_share'])} of the nodes no change at all."


def points(curve: Mapping[Any, float]) -> list[tuple[float, float]]:
    """A stored curve, whose keys JSON has turned into text, in rising order."""
    return sorted((float(key), value) for key, value in curve.items())


def certified_at(certificate: Mapping[str, Any], radius: int) -> float:
    """The certified accuracy at a radius. What holds at a larger one holds here too, and beyond the last, nothing."""
    return next((share for at, share in points(certificate["certified_accuracy"]) if at >= radius), 0.0)
