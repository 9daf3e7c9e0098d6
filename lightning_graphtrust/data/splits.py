"""Training, validation and test masks from a hash of each id, so that no node's split depends on another node."""

import torch
from torch import Tensor

from lightning_graphtrust.core.hashing import hash_ids

MASKS = ("train_mask", "val_mask", "test_mask")


def hash_split(ids: list[str], val_fraction: float, test_fraction: float, seed: int) -> dict[str, Tensor]:
    position = torch.from_numpy(hash_ids(ids, seed, "split") / 2.0**64)
    test, held_out = position < test_fraction, position < test_fraction + val_fraction
    return {"train_mask": ~held_out, "val_mask": held_out & ~test, "test_mask": test}
