"""What a PageRank certificate claims."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from typing_extensions import override

from lightning_graphtrust.certify.pagerank.margins import Pair
from lightning_graphtrust.certify.pagerank.threat import Threat
from lightning_graphtrust.certify.result import CertificateResult
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.errors import require

Flip = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True)
class PageRankResult(CertificateResult):
    """The radius is the attack's strength, or the flips per node under ``local_budget``. 0 stands for no attack.

    ``rows()`` has these details for the full budget: ``certified``; ``worst_margin``; ``rival``, the class that comes
    closest; and ``attacked``, whether :meth:`worst_flips` has an attack that changes the prediction.

    Attributes:
        damping: The probability that the model's walk continues.
        no_flip_share: The share of the graph's nodes whose own edges the budget leaves untouched.
        ids: Those of all nodes.
        flippable: The entries that the attacker may flip.
        flips: The worst attack on each pair of classes, as such entries.
    """

    damping: float
    no_flip_share: float
    ids: list[str] = field(repr=False, compare=False)
    flippable: Threat = field(repr=False, compare=False)
    flips: dict[Pair, np.ndarray] = field(repr=False, compare=False)

    @property
    def fixed_edges(self) -> list[tuple[str, str]]:
        """The ids at both ends of each edge that the attacker cannot remove: by default, a spanning tree."""
        return self._named(np.setdiff1d(self.flippable.edges, self.flippable.removable))

    def worst_flips(self, node: str | int) -> list[Flip] | None:
        """``(source, target, "add" or "remove")`` for an admissible attack that changes the node's prediction.

        None if the node is certified, or if no attack is known within the global budget. All nodes with the same
        class and rival share one attack. An id that is in several snapshots stands for its last row.
        """
        rows = self.predictions
        require(str(node) in rows.ids, f"{node!r} is not among the certified test nodes.")
        row = len(rows.ids) - 1 - rows.ids[::-1].index(str(node))
        if not rows.details["attacked"][row]:
            return None
        return self._attack((int(rows.label[row]), int(rows.details["rival"][row])))

    def attacks(self) -> dict[Pair, list[Flip]]:
        """Those attacks, by the class that they defeat and the rival that wins."""
        return {pair: self._attack(pair) for pair in sorted(self.flips)}

    @override
    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "damping": self.damping,
            "no_flip_share": self.no_flip_share,
            "attacked": self._mean(torch.as_tensor(self.predictions.details["attacked"])),
            "fixed_edges_digest": digest({"edges": sorted(self.fixed_edges)}),
        }

    def _attack(self, pair: Pair) -> list[Flip]:
        keys = np.sort(self.flips[pair])
        present = np.isin(keys, self.flippable.edges)
        return [(*ends, "remove" if was else "add") for ends, was in zip(self._named(keys), present, strict=True)]

    def _named(self, keys: np.ndarray) -> list[tuple[str, str]]:
        ids = self.ids
        return [(ids[key // len(ids)], ids[key % len(ids)]) for key in keys.tolist()]
