"""Signatures that anyone can check. Nothing here needs torch."""

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from lightning_graphtrust.core.files import canonical_json


def public_key_of(seed: bytes) -> str:
    return Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw().hex()


def with_signature(seed: bytes, purpose: str, document: dict[str, object]) -> dict[str, object]:
    signature = Ed25519PrivateKey.from_private_bytes(seed).sign(_message(purpose, document))
    return document | {"signature": signature.hex()}


def is_signed(public_key: str, purpose: str, document: dict[str, object]) -> bool:
    """Whether the document's ``signature`` is that key's, for all its other fields.

    >>> signed, key = with_signature(bytes(32), "receipt", {"number": 1}), public_key_of(bytes(32))
    >>> is_signed(key, "receipt", signed), is_signed(key, "receipt", signed | {"number": 2})
    (True, False)
    """
    try:
        signature = bytes.fromhex(str(document.get("signature")))
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signature, _message(purpose, document))
    except (InvalidSignature, ValueError):
        return False
    return signature.hex() == document["signature"]  # Its text is the link to the next receipt.


def _message(purpose: str, document: dict[str, object]) -> bytes:
    body = {name: value for name, value in document.items() if name != "signature"}
    return purpose.encode() + b"\0" + canonical_json(body)
