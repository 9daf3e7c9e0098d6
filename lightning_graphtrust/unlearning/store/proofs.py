"""Showing an outsider that one id is in one receipt, without showing any other."""

import hashlib
import hmac
from collections.abc import Sequence

from lightning_graphtrust.core.files import canonical_json
from lightning_graphtrust.core.text import id_key
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.unlearning.store.chain import ReceiptCheck
from lightning_graphtrust.unlearning.store.objects import Document, Store
from lightning_graphtrust.unlearning.store.signing import is_signed
from lightning_graphtrust.unlearning.store.tags import subjects_of

_MEANINGS = {
    "node": "the node {} was forgotten",
    "graph": "the graph {} was forgotten",
    "feature": "the features of {} were forgotten",
    "edge": "the edge between {} was forgotten",
    "corrected": "the record of {} was corrected",
}


def commitment(store: Store, subject: str, ids: Sequence[str]) -> str:
    """What a receipt holds for a subject. It binds the ids, and without the salt no guess of them can be tested."""
    return _hash(_salt(store, subject), subject, ids)


def prove(store: Store, ids: Sequence[str], number: int | None = None) -> Document:
    """A proof for the last receipt that names a node or a graph, or the edge between two ids.

    Args:
        store: With its key.
        ids: One id, or an edge's two.
        number: The receipt, if it is not to be the last.
    """
    require(len(ids) in (1, 2), "A proof is about one id, or about the two ends of one edge.")
    kinds = [kind for kind in _MEANINGS if (kind == "edge") == (len(ids) == 2)]
    wanted = [subject for kind in kinds for subject in subjects_of(store.tag, kind, *ids)]
    with store.locked():
        manifest = store.manifest()
        store.publish_chain(manifest)
        numbers = [
            n for n in range(manifest["requests"], 0, -1) if number in (None, n) and store.receipt_path(n).exists()
        ]
        for receipt in map(store.receipt, numbers):
            for subject in (each for each in wanted if each in receipt.subjects):
                place = {"receipt": receipt.number, "receipt_signature": receipt.signature}
                opening = {"subject": subject, "ids": list(ids), "salt": _salt(store, subject)}
                return store.signed_in_public("proof", place | opening)
    raise GraphTrustError(f"No receipt {f'numbered {number} ' * bool(number)}names {' and '.join(map(repr, ids))}.")


def check_proof(proof: Document, chain: ReceiptCheck) -> str:
    """What a proof shows, in a sentence. Raises ``GraphTrustError`` if it does not fit the receipts.

    Args:
        proof: What ``graphtrust prove`` wrote, read as JSON.
        chain: What ``check_receipts`` returned.

    >>> check_proof({}, ReceiptCheck((), "00" * 32, True, None))  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    GraphTrustError: The proof has been altered.
    """
    require(is_signed(chain.public_key, "proof", proof), "The proof has been altered, or is of another store.")
    receipt = next((each for each in chain.receipts if each.signature == proof["receipt_signature"]), None)
    if receipt is None:
        raise GraphTrustError(f"The proof's receipt {proof['receipt']} is not in this chain, which may be cut off.")
    subject, ids = proof["subject"], proof["ids"]
    committed = (receipt.commitments or {}).get(subject)
    require(
        subject in receipt.subjects and committed in (None, _hash(proof["salt"], subject, ids)),
        f"Receipt {receipt.number} does not name {' and '.join(map(repr, ids))}.",
    )
    fact = _MEANINGS[subject.partition(":")[0]].format(" and ".join(map(repr, ids)))
    late = " That receipt binds no id, as in format 1, so the link is the operator's signed word." * (not committed)
    return f"Receipt {receipt.number}, completed {receipt.completed_at}, says that {fact}.{late}"


def _salt(store: Store, subject: str) -> str:
    return hmac.digest(store.node_key, b"\xffproof" + subject.encode(), "sha256").hex()


def _hash(salt: str, subject: str, ids: Sequence[str]) -> str:
    return hashlib.sha256(canonical_json([salt, subject, sorted(map(id_key, ids))])).hexdigest()
