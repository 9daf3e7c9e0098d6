"""A store's folder: immutable objects, the manifest that names them and the receipts, all under one secret key."""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lightning_graphtrust.core.files import (
    TEMPORARY_SUFFIX,
    canonical_json,
    read_json,
    sync_directory,
    write_atomically,
    write_json,
)
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.unlearning.store.receipts import Receipt
from lightning_graphtrust.unlearning.store.signing import is_signed, public_key_of, with_signature

FORMAT = 2
LOCK_TIMEOUT = 600  # Seconds.
_SILENT_WAIT = 5  # Seconds.
_RESERVE = 2**16  # Bytes that are kept free for a journal of over a hundred subjects.

Document = dict[str, Any]


class Store:
    """Names and digests are keyed: a plain hash of old data, left in a receipt, would let anyone test a guess of it.

    The key lies beside the folder, not in it, so that a copy of the store does not name who was forgotten.
    """

    def __init__(self, path: Path) -> None:
        path = Path(path).absolute()
        # Links stay, since the key lies beside one and it may get a new target. Before a .. they must be followed.
        if above := next((each for each in (path, *path.parents) if each.name == ".."), None):
            path = above.resolve() / path.relative_to(above)
        self.path = path
        self.key_path = path.with_name(f"{path.name}.key")
        self.manifest_path = path / "manifest.json"
        self.journal_path = path / "journal.json"
        self.chain_path = path / "chain.json"
        self.reserve_path = path / "reserve"
        self.objects = path / "objects"
        self.receipts = path / "receipts"

    def __getstate__(self) -> dict[str, Any]:
        """A pickled ensemble refers to its store, and must not carry a key."""
        return {name: value for name, value in vars(self).items() if name not in ("_keys", "node_key")}

    @contextmanager
    def creating(self, node_key: bytes | None = None) -> Iterator[None]:
        """Make an empty store and hold its lock. If no manifest has been written by the end, nothing is left.

        With the ``node_key`` of another store, it can read that one's tombstones.
        """
        self._require_vacant()
        self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self.locked():
            self._require_vacant()
            self._clear()  # What a killed fit left behind.
            try:
                write_atomically(
                    self.key_path, secrets.token_hex(32).encode() + (b"\n" + node_key if node_key else b""), mode=0o600
                )
                self.keep_reserve()
                yield
            finally:
                if not self.manifest_path.exists():
                    self._clear()
                    self.key_path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        require(self.path.is_dir(), f"There is no shard store at {self.path}.")
        if not os.access(self.path, os.W_OK):  # Nobody changes a read-only copy.
            yield
            return
        with self._acquire():
            yield

    def sign(self, purpose: str, content: bytes) -> str:
        state = hmac.new(self._keys[0], purpose.encode() + b"\0", "sha256")
        state.update(content)
        return state.hexdigest()

    def tag(self, node: str) -> str:
        """A node's pseudonym."""
        return hmac.digest(self.node_key, node.encode(), "sha256").hex()

    @cached_property
    def node_key(self) -> bytes:
        """Enough to recognise forgotten nodes, but not to sign. Other ranks get it in place of the key."""
        return self._keys[1] if len(self._keys) > 1 else self.sign("node key", b"").encode()

    @property
    def id(self) -> str:
        """Tells this store from any other."""
        return hmac.digest(
            self.sign("node key", b"").encode(), b"\xffstore", "sha256"
        ).hex()  # No node's id has these bytes.

    @property
    def public_key(self) -> str:
        """The Ed25519 key, in hex, with which anyone can check the receipts."""
        return public_key_of(bytes.fromhex(self.sign("signing key", b"")))

    def signed_in_public(self, purpose: str, document: Document) -> Document:
        return with_signature(bytes.fromhex(self.sign("signing key", b"")), purpose, document | {"format": FORMAT})

    def signed(self, document: Document) -> Document:
        body = document | {"format": FORMAT}
        return body | {"signature": self._signature(body)}

    def sealed(self, manifest: Document) -> Document:
        """Receipts keep a manifest's signature. Its salt goes with it, so not even the key can test a guess of it."""
        return self.signed(manifest | {"salt": secrets.token_hex(16)})

    def write(self, path: Path, document: Document) -> None:
        write_json(path, self.signed(document))

    def read(self, path: Path) -> Document:
        document = read_json(path, FORMAT)
        is_public = path.parent == self.receipts and document["format"] > 1
        require(
            is_signed(self.public_key, "receipt", document)
            if is_public
            else document.get("signature") == self._signature(document),
            f"{path} has been altered, or {self.key_path} is another store's key. Restore them from a copy.",
        )
        return document

    def manifest(self) -> Document:
        manifest = self.read(self.manifest_path)
        require(
            not self.receipt_path(manifest["requests"] + 1).exists(),
            f"{self.manifest_path} is older than the last receipt, so it would bring forgotten data back. "
            "Restore the newest manifest.",
        )
        return manifest

    def is_at(self, signature: str) -> bool:
        """False if this process can see that a request has come since the manifest with that signature."""
        if not self.manifest_path.exists():
            return True
        return not self.journal_path.exists() and read_json(self.manifest_path, FORMAT).get("signature") == signature

    def keep_reserve(self) -> None:
        if not self.reserve_path.exists():
            write_atomically(self.reserve_path, bytes(_RESERVE))

    def add_receipt(self, receipt: Document) -> None:
        if not (path := self.receipt_path(receipt["number"])).exists():
            self.receipts.mkdir(exist_ok=True)  # Git and object storage drop empty folders.
            sync_directory(self.path)
            write_json(path, self.signed_in_public("receipt", receipt))

    def receipt(self, number: int) -> Receipt:
        return Receipt.from_dict(self.read(self.receipt_path(number)))

    def history(self, manifest: Document) -> tuple[Receipt, ...]:
        return tuple(self.receipt(number + 1) for number in range(manifest["requests"]))

    def publish_chain(self, manifest: Document) -> None:
        """Sign how long the chain is. Receipts of format 1 stay as they are, and are endorsed by their digests."""
        count, earlier = manifest["requests"], list[str]()
        if count and not self.receipt_path(count).exists():
            return
        chain = {
            "public_key": self.public_key,
            "receipts": count,
            "last": self.receipt(count).signature if count else None,
        }
        with suppress(OSError, ValueError):
            stored = json.loads(self.chain_path.read_bytes())
            if chain.items() <= stored.items() and is_signed(self.public_key, "chain", stored):
                return
        while len(earlier) < count and (old := self.read(self.receipt_path(len(earlier) + 1)))["format"] == 1:
            earlier.append(receipt_digest(old))
        if os.access(self.path, os.W_OK):
            write_json(self.chain_path, self.signed_in_public("chain", chain | {"earlier": earlier}))

    def receipt_path(self, number: int) -> Path:
        return self.receipts / f"{number:06d}.json"

    def put(self, content: bytes) -> str:
        name = self.name(content)
        self.objects.mkdir(exist_ok=True)
        if not (path := self.objects / name).is_file() or path.read_bytes() != content:
            write_atomically(path, content)
        return name

    def get(self, name: str) -> bytes:
        path = self.objects / name
        require(path.is_file(), f"{path} is missing. Restore it from a copy.")
        content = path.read_bytes()
        require(self.name(content) == name, f"{path} does not match its digest. Restore it from a copy.")
        return content

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            self.get(name)

    def strays(self, manifest: Document) -> list[Path]:
        """Superseded and half-written files."""
        needed = objects_of(manifest)
        unneeded = {path for path in self.objects.iterdir() if path.name not in needed}
        return sorted(unneeded.union(self.path.rglob(f"*{TEMPORARY_SUFFIX}")))

    def purge(self, manifest: Document) -> None:
        for path in self.strays(manifest):
            path.unlink()
        sync_directory(self.objects)

    def remove_unfinished(self) -> None:
        for path in list(self.path.rglob(f"*{TEMPORARY_SUFFIX}")):
            path.unlink()

    def name(self, content: bytes) -> str:
        return f"{self.sign('object', content)}.safetensors"

    @cached_property
    def _keys(self) -> list[bytes]:
        require(
            self.key_path.is_file(),
            f"The store's key {self.key_path} is missing. It lies beside the store and must be moved with it. "
            "Without it, only the receipts can be checked: `graphtrust verify --receipts_only`.",
        )
        return self.key_path.read_bytes().split() or [b""]

    def _signature(self, document: Document) -> str:
        body = {name: value for name, value in document.items() if name != "signature"}
        return self.sign("document", canonical_json(body))

    def _acquire(self) -> AbstractContextManager[Any]:
        lock = FileLock(self.path / "lock")
        if LOCK_TIMEOUT > _SILENT_WAIT:
            with suppress(Timeout):
                return lock.acquire(timeout=_SILENT_WAIT)
            warn(f"Another process is using {self.path}. Waiting for up to {LOCK_TIMEOUT} seconds.")
        try:
            return lock.acquire(timeout=LOCK_TIMEOUT)
        except Timeout:
            raise GraphTrustError(f"Another process is using {self.path}. Try again when it has finished.") from None

    def _require_vacant(self) -> None:
        require(
            not self.manifest_path.exists(),
            f"{self.path} already holds a shard store, and fitting again would lose its deletions and its privacy "
            "ledger. Open it with ShardedUnlearning.open, or choose another folder.",
        )
        require(not self.path.is_file(), f"{self.path} is a file. Choose a folder for the shard store.")
        names = {path.name for path in self.path.iterdir()} if self.path.is_dir() else set()
        ours = {"lock", "objects", "receipts", "reserve", "manifest.json", "journal.json"}
        unfinished = "lock" in names and {name.removesuffix(TEMPORARY_SUFFIX) for name in names} <= ours
        require(not names or unfinished, f"{self.path} holds other files. Choose an empty folder for the shard store.")
        require(
            unfinished or not self.key_path.exists(),
            f"{self.key_path} exists and may be the key of a store that was moved. Move it too, or delete it.",
        )
        require(
            not self.receipts.is_dir() or not any(self.receipts.iterdir()),
            f"{self.path} holds receipts but has lost its manifest. Restore it from a copy, or choose another folder.",
        )

    def _clear(self) -> None:
        self.remove_unfinished()
        self.reserve_path.unlink(missing_ok=True)
        self.journal_path.unlink(missing_ok=True)
        for folder in (self.objects, self.receipts):
            if folder.exists():
                shutil.rmtree(folder)


class Scratch:
    """Objects in memory on top of a store's, for a trial that must leave the store as it is."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._objects: dict[str, bytes] = {}

    def put(self, content: bytes) -> str:
        self._objects[name := self._store.name(content)] = content
        return name

    def get(self, name: str) -> bytes:
        return self._objects.get(name) or self._store.get(name)


def receipt_digest(document: Document) -> str:
    return hashlib.sha256(canonical_json(document)).hexdigest()


def objects_of(manifest: Document) -> set[str]:
    return set(objects_by_role(manifest).values())


def objects_by_role(manifest: Document) -> dict[str, str]:
    """Each object's name, under a role such as ``parts/3`` that says nothing of its content."""
    found = {role: manifest[role] for role in ("schema", "initial_weights") if manifest[role]}
    for kind, entries in manifest["layout"].items():
        found |= {f"{kind}/{number}": entry["object"] for number, entry in enumerate(entries)}
    for number, shard in enumerate(manifest["shards"]):
        found |= {f"{purpose}/{number}": name for purpose, name in shard["objects"].items()}
    return found
