"""Citation graphs."""

from typing import Literal

from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.data.graph import GraphDataModule
from lightning_graphtrust.data.planetoid import PARTS, read_planetoid
from lightning_graphtrust.data.sources import Source, locate
from lightning_graphtrust.data.splits import MASKS
from lightning_graphtrust.errors import require_choice


def _planetoid(name: str, sha256: str) -> Source:
    files = tuple(f"ind.{name.lower()}.{part}" for part in PARTS)
    return Source(f"planetoid/{name}/raw", files, "https://github.com/kimiyoung/planetoid/raw/master/data", sha256)


SOURCES = {
    "Cora": _planetoid("Cora", "90e586ac50c217480f796143b94b3b1e97bcd0ea8a8067b407c9049c8352d82e"),
    "CiteSeer": _planetoid("CiteSeer", "508a3d202ae2da2b638d1aa149e253db78246646c05cc792e28710869f81c084"),
}


class CitationDataModule(GraphDataModule):
    """Papers with binary bags of words, linked by citations and labelled by topic. Ids are the files' row numbers.

    Args:
        name: Cora or CiteSeer.
        split: public has 20 training nodes per class, 500 validation and 1,000 test nodes. full keeps those
            validation and test nodes and trains on all others. random splits by a hash of the id.
        inductive: Hide validation and test nodes during training.
        root: A folder that holds planetoid/NAME/raw. By default $GRAPHTRUST_DATA, then the cache, then a download.
        val_fraction: The expected share of validation nodes in the random split.
        test_fraction: The expected share of test nodes in the random split.
        split_seed: The seed of the random split.
    """

    def __init__(
        self,
        name: str = "Cora",
        split: Literal["full", "public", "random"] = "full",
        *,
        inductive: bool = False,
        root: str | None = None,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        split_seed: int = 0,
    ) -> None:
        super().__init__(
            inductive=inductive, val_fraction=val_fraction, test_fraction=test_fraction, split_seed=split_seed
        )
        self.name = next((known for known in SOURCES if known.lower() == str(name).lower()), name)
        require_choice("name", self.name, SOURCES)
        require_choice("split", split, ("full", "public", "random"))
        self.split = split
        self.root = root

    @override
    def load(self) -> Data:
        data = read_planetoid(locate(SOURCES[self.name], self.root), self.name.lower())
        if self.split == "full":
            data.train_mask = ~(data.val_mask | data.test_mask)
        elif self.split == "random":
            for mask in MASKS:
                del data[mask]
        return data
