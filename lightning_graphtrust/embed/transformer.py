"""What the two scikit-learn transformers share."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from typing_extensions import Self

from lightning_graphtrust.core.files import read_json, write_json
from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.errors import GraphTrustError, require

FORMAT = 1
_LOCAL = ("device", "progress")  # Of this machine, so not saved.


class GraphTransformer(TransformerMixin, BaseEstimator):
    """Maps a list of graphs to a float64 array with one row per graph, in order."""

    device: str | torch.device

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        batch = self._read(X)
        return np.asarray(self.fit(batch).transform(batch))

    def to_dict(self) -> dict[str, Any]:
        """The settings and what ``fit`` chose, as JSON values."""
        settings = {name: value for name, value in self.get_params().items() if name not in _LOCAL}
        return {"format": FORMAT, "method": type(self).__name__, **self._describe(settings)}

    def save(self, path: str | Path) -> None:
        """Write ``to_dict()`` to the JSON file ``path``."""
        write_json(Path(path), self.to_dict())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read what ``save`` wrote, or the JSON file of ``graphtrust embed``."""
        stored = read_json(Path(path), FORMAT)
        require(stored.get("method") == cls.__name__, f"{path} holds {stored.get('method')}, not {cls.__name__}.")
        try:
            return cls(**stored["settings"])._restore(stored)
        except (KeyError, TypeError) as error:
            raise GraphTrustError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _read(self, graphs: Any) -> GraphBatch:
        raise NotImplementedError

    def _describe(self, settings: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, stored: dict[str, Any]) -> Self:
        raise NotImplementedError

    def _device(self) -> torch.device:
        try:
            return torch.zeros(1, dtype=torch.float64, device=self.device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise GraphTrustError(f"The device {self.device!r} cannot hold float64 tensors: {error}") from None
