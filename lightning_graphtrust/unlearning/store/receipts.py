"""The record of a completed request."""

from __future__ import annotations

from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

UNCONDITIONAL = "unconditional"
CONDITIONAL = "conditional"
NOT_REPLAYABLE = "retrained, not replayable"
SHARD_DROPPED = "shard dropped"
UNUSED = "not used in training"

OUTSIDE_OUR_CONTROL = (
    "the source data, also where it was downloaded to the cache",
    "backups and copies of the store",
    "exported models, and predictions that were already served or saved",
    "scores, logs and reports from before the request",
    "other processes that loaded the ensemble earlier",
    "remnants of deleted files on the disk",
)

_STATEMENTS = {
    UNCONDITIONAL: "Every weight and aggregation statistic equals that of a fresh sharded fit on the remaining data, "
    "for the same configuration, software and kind of device.",
    CONDITIONAL: "Given the stored assignment of nodes to shards, every weight and aggregation statistic equals that "
    "of a fresh sharded fit on the remaining data, for the same configuration, software and kind of device. The "
    "partition that made the assignment may have read the forgotten data; repartitioning removes that trace.",
    NOT_REPLAYABLE: "The affected shards were trained again from scratch on the remaining data. Their privacy noise "
    "is secret, so the result cannot be replayed bit for bit.",
    SHARD_DROPPED: "A shard that had no privacy budget left, or could not be retrained, is no longer in the ensemble. "
    "Any other affected shard was trained again from scratch on the remaining data.",
    UNUSED: "No shard in the ensemble is trained on this data, so only the stored graph has changed.",
}
_CONDITION = (
    "This presumes that no other node's attributes, and no setting or declared weight of the module, were computed "
    "from the data."
)


@dataclass(frozen=True)
class Receipt:
    """Proof that a request was carried out. It holds no raw id.

    Attributes:
        number: The request's place in the store's history, from 1.
        request_id: A random UUID.
        requested_at: In UTC, as is ``completed_at``.
        kind: ``node``, ``edge``, ``feature``, ``graph`` or ``mixed`` for a deletion; or ``update``, ``repartition``
            or ``refit``, which starts a store from another's deletions.
        subjects: What was forgotten, as ``node:TAG``, ``graph:TAG``, ``feature:TAG`` or ``edge:TAG:TAG`` with keyed
            hashes of ids. An update has ``corrected:TAG``, and ``restored:TAG`` for features that it takes in again.
        guarantee: ``unconditional``, ``conditional`` (on the partition) or ``shard dropped``; under privacy,
            ``retrained, not replayable``, ``shard dropped`` or ``not used in training``.
        statement: The guarantee and its conditions in words, as they were given at the time.
        partition: The one in use, or ``none`` for a model without shards, which counts as shard 0.
        shards_dropped: Those that served before and no longer do, also if they merely became too small.
        manifest_before: The manifest's signature, as is ``manifest_after``.
        configuration_digest: A keyed hash of the plan and the recipe, as ``environment_digest`` is of the software.
        files_purged: The deleted files by their role, such as ``weights/3``. Their names would test a guess of them.
        previous: The signature of the receipt before this one, which chains them.
        details: An update's counts, or what a method without shards adds, such as the forgotten node's own ε.
        commitments: By subject, a salted hash of its ids, which a proof opens.
        signature: Of everything else: Ed25519, or in format 1 an HMAC under the store's secret key.
    """

    number: int
    request_id: str
    requested_at: str
    completed_at: str
    kind: str
    subjects: tuple[str, ...]
    guarantee: str
    statement: str
    partition: str
    shards_retrained: tuple[int, ...]
    shards_dropped: tuple[int, ...]
    manifest_before: str
    manifest_after: str
    configuration_digest: str
    environment_digest: str
    files_purged: tuple[str, ...]
    outside_our_control: tuple[str, ...]
    previous: str | None
    signature: str
    details: dict[str, Any] | None = None
    commitments: dict[str, str] | None = None

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Receipt:
        values: dict[str, Any] = {field.name: document.get(field.name) for field in fields(cls)}
        values.update({name: tuple(value) for name, value in values.items() if isinstance(value, list)})
        return cls(**values)

    def follows(self, number: int, earlier: Receipt | None) -> bool:
        """Whether it is the chain's receipt with this number, after that one. A refit follows another store's last."""
        if earlier is None:
            return self.number == number and (self.previous is None or self.kind == "refit")
        return (self.number, self.previous, self.manifest_before) == (number, earlier.signature, earlier.manifest_after)

    def to_dict(self) -> dict[str, Any]:
        found = {name: value for name, value in asdict(self).items() if value is not None or name == "previous"}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in found.items()}


class Promise(NamedTuple):
    """A receipt's ``guarantee``, its ``statement`` and its ``details``."""

    guarantee: str
    statement: str
    details: dict[str, Any] | None = None


def promise_of_shards(guarantee: str, partition: str) -> Promise:
    statement = _STATEMENTS[guarantee]
    if guarantee == SHARD_DROPPED and partition != "hash":
        statement += " The partition that assigned nodes to shards may have read the forgotten data."
    return Promise(guarantee, statement)


def wording(operation: str, subjects: list[str], details: dict[str, Any], promise: Promise) -> dict[str, Any]:
    """The fields of a receipt that say what was asked and what is promised."""
    kinds = {subject.partition(":")[0] for subject in subjects if operation == "forget"}
    return promise._asdict() | {
        "kind": "mixed" if len(kinds) > 1 else next(iter(kinds), operation),
        "subjects": subjects,
        "details": details | (promise.details or {}) or None,
        "statement": f"{promise.statement} {_CONDITION}" + " A feature request clears `x` only." * ("feature" in kinds),
        "outside_our_control": OUTSIDE_OUR_CONTROL,
    }
