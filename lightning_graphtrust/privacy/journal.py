"""A note of the steps that a run has taken, outside its checkpoints, which cannot know of the steps after them."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from lightning_graphtrust.core.files import cache_folder
from lightning_graphtrust.privacy.accounting import Ledger


@dataclass(frozen=True)
class StepJournal:
    """A file in the user's cache that holds the ledger of one run, and nothing of its data.

    Args:
        name: Shared by the run's checkpoints, and by all runs that resume from them.
    """

    name: str = field(default_factory=lambda: uuid4().hex)

    def read(self) -> Ledger | None:
        """None if it is lost or was never written."""
        with suppress(OSError, ValueError):
            return Ledger.from_list(json.loads(self._path.read_bytes()))
        return None

    def start(self, ledger: Ledger) -> None:
        """Without a writable cache there is no journal, and a run that resumes is charged the whole plan."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(ledger.covering(self.read() or ledger).to_list()))

    def update(self, ledger: Ledger) -> None:
        """Before a step, if the journal has been started."""
        if self._path.exists():
            self._path.write_text(json.dumps(ledger.to_list()))

    @cached_property
    def _path(self) -> Path:
        return cache_folder() / "privacy_steps" / f"{Path(self.name).name}.json"
