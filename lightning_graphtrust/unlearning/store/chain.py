"""Checking a store's receipts as an outsider can: with the public key, and without the secret or the data."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_graphtrust.core.files import read_json
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.store.objects import FORMAT, Store, receipt_digest
from lightning_graphtrust.unlearning.store.receipts import Receipt
from lightning_graphtrust.unlearning.store.signing import is_signed


@dataclass(frozen=True)
class ReceiptCheck:
    """What a successful check of the receipts alone has shown.

    Attributes:
        receipts: The whole chain.
        public_key: The key that signed it, in hex.
        key_given: Whether the caller named that key. Otherwise it came with the receipts.
        reaches: The number of the receipt that the caller knew of before, or None.
    """

    receipts: tuple[Receipt, ...]
    public_key: str
    key_given: bool
    reaches: int | None

    @property
    def statement(self) -> str:
        last = f" The last has the signature {self.receipts[-1].signature}." if self.receipts else ""
        return (
            f"The holder of the public key {self.public_key} has signed all {len(self.receipts)} receipt(s), and none "
            f"was changed, removed or reordered.{last}"
        )

    @property
    def not_shown(self) -> tuple[str, ...]:
        key = "whose key this is, since it came with the receipts: get it from the operator, and pass --public_key"
        newest = "that this copy is the newest: keep the last signature, and pass it as --known next time"
        return (
            "that the model and the data are as the receipts say, which needs the secret key and `graphtrust verify`",
            *[key] * (not self.key_given),
            newest
            if self.reaches is None
            else f"that this copy is the newest, only that it has receipt {self.reaches}",
        )

    def to_dict(self) -> dict[str, Any]:
        texts = {"statement": self.statement, "not_shown": list(self.not_shown)}
        return vars(self) | {"receipts": [receipt.to_dict() for receipt in self.receipts]} | texts


def read_signed(path: Path) -> dict[str, Any]:
    """A JSON reader keeps the last of two equal keys. The first would be unsigned text that people still read."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
        require(len(dict(pairs)) == len(pairs), f"{path} has been altered: it has a field twice.")

    document = read_json(path, FORMAT)
    json.loads(path.read_bytes(), object_pairs_hook=refuse_repeats)
    return document


def check_receipts(store: str | Path, public_key: str | None = None, known: str | None = None) -> ReceiptCheck:
    """Check every signature and link of a chain of receipts. Raises ``GraphTrustError`` at the first fault.

    Args:
        store: A store's folder, of which ``chain.json`` and ``receipts/`` are enough.
        public_key: The operator's, in hex. By default, the one that the folder names.
        known: The signature of a receipt that you were shown before. A chain that lacks it has been cut off.

    >>> check_receipts("nowhere")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    GraphTrustError: nowhere has no chain.json.
    """
    files = Store(Path(store))
    require(
        files.chain_path.exists(),
        f"{store} has no chain.json. Copy it with the receipts. A store of format 1 gets one when its operator opens "
        "it with this release, as `graphtrust verify` does.",
    )
    chain = read_signed(files.chain_path)
    key = str(chain.get("public_key") if public_key is None else public_key).strip().lower()
    require(
        is_signed(key, "chain", chain), f"{files.chain_path} has been altered, or was not signed with the key {key}."
    )
    paths = sorted(files.receipts.glob("*.json"))
    receipts: list[Receipt] = []
    for number in range(1, max(chain["receipts"], len(paths)) + 1):
        path = files.receipt_path(number)
        require(
            path in paths[number - 1 : number], f"Receipt {number} is missing: the chain has a gap, or was cut off."
        )
        document, is_old = read_signed(path), number <= len(chain["earlier"])
        require(
            receipt_digest(document) in chain["earlier"] if is_old else is_signed(key, "receipt", document),
            f"{path} has been altered, or was not signed with the key {key}.",
        )
        receipts.append(Receipt.from_dict(document))
        require(receipts[-1].follows(number, receipts[-2] if number > 1 else None), f"{path} is out of order.")
    signatures = [None, *(receipt.signature for receipt in receipts)]
    require(
        signatures[chain["receipts"]] == chain["last"], f"The receipts are not those that {files.chain_path} names."
    )
    require(
        known in signatures,
        "The receipt that you know is not in this chain. It has been cut off or rewritten, or is another store's.",
    )
    return ReceiptCheck(tuple(receipts), key, public_key is not None, signatures.index(known) or None)
