"""The one report builder. It alone binds claims to weights and data, marks them stale, and decides what is shared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lightning_graphtrust import __version__
from lightning_graphtrust.core.claim import KINDS, Claim, Kind
from lightning_graphtrust.core.files import STATE_SUFFIX
from lightning_graphtrust.errors import require
from lightning_graphtrust.report.claims import claim_of
from lightning_graphtrust.report.claims.scores import scores_claim, with_references
from lightning_graphtrust.report.settings import redacted

FORMAT = 2
_KEYED = ("certificates", "audit")  # These sections hold several claims, by key.
_FACTS = ("version", "data", "graph", "config", "weights_digest", "data_digest", "files", "withheld")
_PUBLIC_DATA = ("name", "num_features", "class_names", "schema")
# Not the subjects: their keyed hashes stand for one node each.
_SHARED_RECEIPT = (
    *("number", "requested_at", "completed_at", "kind", "guarantee", "statement"),
    *("shards_retrained", "shards_dropped", "previous", "signature"),
)


@dataclass
class Report:
    """All that is claimed of one model.

    Attributes:
        data: The data's name, width, classes and schema, which count as public.
        graph: Its counts of nodes, edges and splits.
        config: The settings of the fit, by flag, without secrets.
        weights_digest: Of the present weights. With a store, the signature of its manifest, which names them.
        data_digest: Of the present data, or empty if that is unknown.
        files: The SHA-256 of each file that the claims rest on.
        withheld: Whether this is a copy from which all that ε does not cover was taken.
    """

    data: dict[str, Any] | None = None
    graph: dict[str, Any] | None = None
    config: dict[str, Any] = field(default_factory=dict)
    weights_digest: str = ""
    data_digest: str = ""
    files: dict[str, str] = field(default_factory=dict)
    withheld: bool = False
    version: str = __version__
    claims: list[Claim] = field(default_factory=list)

    def of(self, *kinds: Kind) -> list[Claim]:
        return [claim for kind in kinds for claim in self.claims if claim.kind == kind]

    @property
    def private(self) -> bool:
        return bool(self.of("privacy"))

    def __getitem__(self, name: str) -> Any:
        """That section of ``report.json``, to read."""
        if name in _FACTS:
            return getattr(self, name)
        found = {claim.key: dict(claim.details) for claim in self.claims if claim.kind == name}
        return (found or None) if name in _KEYED else next(iter(found.values()), None)

    def add(self, claim: Claim, data_digest: str | None = None) -> None:
        """Bind a claim to the present weights and data, in place of the earlier one with its key."""
        data_digest = data_digest if data_digest and not self._has_forgotten else self.data_digest
        claim = replace(claim, weights_digest=self.weights_digest, data_digest=data_digest)
        named = claim.details.get("weights_digest", self.weights_digest)
        if claim.details.get("stale") or (named != self.weights_digest and not self.of("unlearning")):
            claim = outdated(claim)
        slots = {(each.kind, each.key): each for each in (*self.claims, claim)}
        self.claims = sorted(slots.values(), key=lambda each: KINDS.index(each.kind))

    def add_result(
        self, key: str, result: Any, covered: bool = False, holds: bool = True, data_digest: str | None = None
    ) -> None:
        """Add the claim of a guarantee's result.

        Args:
            key: The guarantee's key in the registry.
            result: Its result.
            covered: Whether it was computed from what ε covers, and nothing else.
            holds: False if it is known to be about other weights than the present ones.
            data_digest: That of its data, if this is not the present data.
        """
        claim = claim_of(key, result) if holds else outdated(claim_of(key, result))
        if covered:
            claim = replace(claim, covered=True, figures=[replace(each, covered=True) for each in claim.figures])
        self.add(claim, data_digest)

    def add_scores(
        self,
        kind: Literal["validation", "test"],
        metrics: Mapping[str, float],
        covers: Callable[[str], bool] | None = None,
        data_digest: str | None = None,
    ) -> None:
        """Replace a stage's scores. ``covers`` tells by its logged name whether ε covers one."""
        self.remove(kind)
        if metrics:
            self.add(scores_claim(kind, metrics, [name for name in metrics if covers and covers(name)]), data_digest)

    def add_references(self, references: Mapping[str, float]) -> None:
        """Put the test score beside those of a ``constant`` answer and an ``edge_free`` model."""
        for claim in self.of("test"):
            self.add(with_references(claim, references))

    def remove(self, kind: Kind) -> None:
        self.claims = [claim for claim in self.claims if claim.kind != kind]

    def follow_weights(self, digest: str) -> None:
        """The model now has these weights. What was claimed of others turns stale."""
        self.weights_digest = digest
        self._outdate(lambda claim: claim.weights_digest != digest)

    def follow_data(self, digest: str) -> None:
        """The model is now tested on this data. A certificate of other data turns stale."""
        if digest and not self._has_forgotten:
            self.data_digest = digest
            self._outdate(lambda claim: claim.kind == "certificates" and claim.data_digest not in ("", digest))

    def check_certified_graph(self, digest: str) -> None:
        """A certificate that names another graph than this one turns stale."""
        self._outdate(lambda claim: claim.kind == "certificates" and claim.details["graph_digest"] != digest)

    def follow_store(self, unlearning: Any) -> None:
        """Catch up with the store of a ``ShardedUnlearning``. Refuses one that is not ahead of what is recorded."""
        result, recorded = unlearning.result, self["unlearning"]
        present = result.to_dict()
        if recorded:
            _require_continuation(recorded, present, unlearning.store)
        if (recorded or {}).get("requests", 0) != present["requests"]:  # A new store may have inherited some.
            self.graph, self.data_digest = self.graph and unlearning.graph_counts, ""
            if recorded:
                self.files = {name: each for name, each in self.files.items() if not name.endswith(STATE_SUFFIX)}
                self._outdate(lambda claim: True)
        elif recorded and not self.weights_digest:  # Format 1 recorded none.
            self.bind(present["state"])
        self.follow_weights(present["state"])
        self.add_result(unlearning.role, result)
        if privacy := unlearning.privacy_result:
            self.add_result("privacy", privacy)

    def bind(self, weights_digest: str) -> None:
        """Take these weights for those of all current claims, in a report that recorded no digest."""
        self.weights_digest = weights_digest
        self.claims = [each if each.stale else replace(each, weights_digest=weights_digest) for each in self.claims]

    def shared(self, include_uncovered: bool = False) -> Report:
        """The copy for others. It points at no node and, under privacy, holds only what is known to be covered."""
        copy = replace(self, files={})
        if self.private and not include_uncovered:
            data = self.data and {name: self.data.get(name) for name in _PUBLIC_DATA}
            # With a stale ε, nothing covers these weights or their scores.
            candidates = self.of("privacy") if self.of("privacy")[0].stale else self.claims
            claims = [part for claim in candidates if (part := _covered_part(claim))]
            copy = replace(copy, data=data, graph=None, data_digest="", withheld=True, claims=claims)
        return replace(copy, claims=[_without_records(claim) for claim in copy.claims])

    def metrics(self) -> dict[str, float]:
        """The current figures, under names that do not depend on what else the run does."""
        current = (claim for claim in self.claims if not claim.stale)
        return {f"{claim.key}_{figure.name}": figure.value for claim in current for figure in claim.figures}

    def to_dict(self) -> dict[str, Any]:
        """The content of ``report.json``."""
        uncovered = ["graph"] * bool(self.graph) + [claim.kind for claim in self.claims if not claim.covered]
        return {
            "format": FORMAT,
            **{name: deepcopy(self[name]) for name in (*_FACTS, *KINDS)},
            "outside_epsilon": list(dict.fromkeys(uncovered)) if self.private else None,
            "claims": [claim.to_dict() for claim in self.claims],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Report:
        def details(claim: Mapping[str, Any]) -> Any:
            section = stored[claim["kind"]]
            return section[claim["key"]] if claim["kind"] in _KEYED else section

        claims = [Claim.from_dict(claim | {"details": details(claim)}) for claim in stored["claims"]]
        return cls(**{name: stored[name] for name in _FACTS}, claims=claims)

    @property
    def _has_forgotten(self) -> bool:
        """A digest of the source data would then let anyone test a guess of what is gone. The store's stands in."""
        return any(claim.details.get("requests") for claim in self.of("unlearning"))

    def _outdate(self, applies: Callable[[Claim], bool]) -> None:
        self.claims = [outdated(claim) if applies(claim) else claim for claim in self.claims]


def outdated(claim: Claim) -> Claim:
    """Stale, and without the digests and statistics with which a guess of the old data could be tested."""
    details = _without_digests(claim.details) | {"stale": True}
    details = {name: value for name, value in details.items() if name not in ("aggregation_weights", "threat")}
    public = claim.public and outdated(claim.public)
    return replace(claim, stale=True, weights_digest="", data_digest="", details=details, public=public)


def _covered_part(claim: Claim) -> Claim | None:
    part = claim if claim.covered else claim.public
    if part is None:
        return None
    details = _without_digests(part.details)
    return replace(part, details=details, public=None, weights_digest=claim.weights_digest, data_digest="")


def _without_digests(details: Mapping[str, Any]) -> dict[str, Any]:
    def cleared(name: str, value: Any) -> Any:
        return _without_digests(value) if isinstance(value, Mapping) else "" if name.endswith("_digest") else value

    return {name: cleared(name, value) for name, value in details.items()}


def _without_records(claim: Claim) -> Claim:
    details = dict(claim.details)
    if "receipts" in details:
        details["receipts"] = [{name: each[name] for name in _SHARED_RECEIPT} for each in details["receipts"]]
    details |= {name: redacted(details[name]) for name in ("settings", "threat") if name in details}
    return replace(claim, details=details)


def _require_continuation(recorded: Mapping[str, Any], present: Mapping[str, Any], store: object) -> None:
    require(
        recorded.get("store_id", present["store_id"]) == present["store_id"],
        f"{store} is the store of another fit than the one that the report describes. Put the run's own store back.",
    )
    known, found = ([receipt["signature"] for receipt in each["receipts"]] for each in (recorded, present))
    require(
        found[: len(known)] == known,
        f"{store} was rolled back: the report records {len(known)} request(s), and the store lacks the last of them, "
        "so it would serve forgotten data again. Restore the newest copy of the store. If there is none, `graphtrust "
        "fit -c RUN/config.yaml --run_dir NEW` keeps every deletion; the ε that the old run spent still counts.",
    )
