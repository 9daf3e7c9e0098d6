"""Naming what a request is about by keyed hashes, so that no raw id is ever written down.

A *subject* is ``KIND:TAG``, or for an edge ``edge:TAG:TAG``, where a tag is the HMAC of an id.
"""

from collections.abc import Callable, Iterable
from itertools import product
from unicodedata import normalize

from lightning_graphtrust.core.text import id_key

Tag = Callable[[str], str]


def spellings(node: str) -> list[str]:
    """The forms under which an id may have been tagged, today's first. Format 1 tagged it as it was spelled."""
    return [node] if node.isascii() else list(dict.fromkeys([id_key(node), normalize("NFD", node), node]))


def subjects_of(tag: Tag, kind: str, *ids: str) -> list[str]:
    """The subject under each spelling of its ids, today's first."""
    return [":".join([kind, *sorted(map(tag, forms))]) for forms in product(*map(spellings, ids))]


def with_subjects(tombstones: dict[str, int], subjects: Iterable[str], number: int) -> dict[str, int]:
    """The tombstones after a receipt. A correction leaves none, and restored features lose theirs."""
    tombstones = dict(tombstones)
    for subject in subjects:
        kind, _, tags = subject.partition(":")
        if kind == "restored":
            tombstones.pop(f"feature:{tags}", None)
        elif kind != "corrected":
            tombstones[subject] = number
    return tombstones
