"""What the DataModules of named sets share."""

from pathlib import Path
from typing import Any

from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.data.named.common import Reading, locate_noted
from lightning_graphtrust.data.sources import Source


class NamedDataModule(GraphDataModule):
    """Finds a set's files, and publishes what its reader learnt about them."""

    _rows_are_ids = True

    def __init__(self, *, root: str | None = None, **kwargs: Any) -> None:
        super().__init__(data=None, **kwargs)
        self.root = root

    @override
    def load(self) -> Data:
        reading = self._read()
        self.notes.update(reading.notes)
        self._class_names = self._class_names or reading.class_names
        return reading.data

    @property
    @override
    def class_names(self) -> list[str]:
        _ = self.graph  # The files hold the names.
        return super().class_names

    def _read(self) -> Reading:
        raise NotImplementedError

    def _locate(self, source: Source) -> Path:
        return locate_noted(source, self.root, self.notes)
