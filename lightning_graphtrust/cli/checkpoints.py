"""Finding a fit's best checkpoint, and reading one without pickle and without trusting that it is whole."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.packages import is_a


def monitoring_checkpoint(callbacks: Iterable[Any]) -> Any:
    """The first ModelCheckpoint that keeps the best weights by some metric, or None."""
    found = (each for each in callbacks if is_a(each, "callbacks.ModelCheckpoint"))
    return next((each for each in found if each.monitor and each.save_top_k), None)


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"There is no checkpoint {path}.")
    try:
        with ZipFile(path) as archive:  # torch writes checksums, but does not check them.
            if archive.testzip():
                raise BadZipFile
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
        checkpoint["state_dict"]
    except Exception as error:  # torch raises whatever its unpickler runs into.
        raise GraphTrustError(
            f"{path} is damaged, or is not a checkpoint of tensors and plain values ({type(error).__name__})."
        ) from None
    return checkpoint
