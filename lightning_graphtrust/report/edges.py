"""The PageRank certificate's edges as CSV, with the original ids."""

from collections.abc import Iterable, Mapping, Sequence

from lightning_graphtrust.report.predictions import csv_text


def edges_csv(edges: Iterable[Sequence[str]], header: Sequence[str] = ("source", "target")) -> str:
    return csv_text([header, *edges])


def flips_csv(attacks: Mapping[tuple[int, int], Sequence[Sequence[str]]], class_names: Sequence[str] | None) -> str:
    """The columns ``label`` and ``rival`` are written as in the per-node file, so that the two can be joined."""
    names = dict(enumerate(class_names or ()))
    rows = ([names.get(own, str(own)), str(rival), *flip] for (own, rival), flips in attacks.items() for flip in flips)
    return edges_csv(rows, ("label", "rival", "source", "target", "change"))
