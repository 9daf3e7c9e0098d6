"""The record of an operation that has begun, from which the next opening completes it."""

from __future__ import annotations

import errno
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from lightning_graphtrust.core.files import TEMPORARY_SUFFIX, sync_directory
from lightning_graphtrust.unlearning.store.objects import Document, Store


@dataclass(frozen=True)
class Journal:
    """``content`` is the file: the operation's own entry, the shards' entries so far and, at last, the receipt."""

    store: Store
    content: Document

    @classmethod
    def begin(cls, store: Store, number: int, entry: Document) -> Journal:
        """On a full disk, the reserve makes room, so that the request is on record."""
        names = {"number": number, "request_id": str(uuid.uuid4()), "requested_at": now()}
        journal = cls(store, names | entry | {"shards": {}})
        try:
            journal.add()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            store.reserve_path.unlink(missing_ok=True)
            journal.add()
        return journal

    @classmethod
    def left_in(cls, store: Store) -> Journal | None:
        """The open one, if there is one. A first write that broke off has recorded nothing, and is deleted."""
        if store.journal_path.exists():
            content = store.read(store.journal_path)
            return cls(store, {"kind": "forget" if content.get("erasure") else "repartition"} | content)  # Format 1.
        with suppress(OSError):
            store.journal_path.with_name(store.journal_path.name + TEMPORARY_SUFFIX).unlink(missing_ok=True)
        return None

    @property
    def number(self) -> int:
        return int(self.content["number"])

    def add(self, **fields: object) -> None:
        self.content.update(fields)
        self.store.write(self.store.journal_path, self.content)

    def note(self, entries: dict[int, Document]) -> None:
        self.add(shards=self.content["shards"] | {str(number): entry for number, entry in entries.items()})

    def noted(self, entries: list[Document]) -> list[Document]:
        """The entries, with the progress that has been made."""
        return [self.content["shards"].get(str(number), entry) for number, entry in enumerate(entries)]

    def end(self, manifest: Document) -> None:
        self.store.purge(manifest)
        with suppress(OSError):
            self.store.keep_reserve()
        self.store.remove_unfinished()
        self.store.journal_path.unlink()
        sync_directory(self.store.path)


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
