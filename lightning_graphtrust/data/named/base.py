"""What the DataModules of named sets share."""

from typing import Any

from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.data.named.common import NamedGraph
from lightning_graphtrust.data.splits import MASKS


class NamedDataModule(GraphDataModule):
    """Finds a set's files, and publishes what its reader learnt about them."""

    _rows_are_ids = True
    split: str

    def __init__(self, *, root: str | None = None, **kwargs: Any) -> None:
        super().__init__(data=None, **kwargs)
        self.root = root

    @override
    def load(self) -> Data:
        reading = self._read()
        if self.split == "random":
            for mask in MASKS:
                del reading.data[mask]
        self.notes.update(reading.notes)
        self._class_names = self._class_names or reading.class_names
        return reading.data

    def _read(self) -> NamedGraph:
        raise NotImplementedError
