"""Training, validation and test masks from a hash of each id, so that no node's split depends on another node."""

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.errors import require

MASKS = ("train_mask", "val_mask", "test_mask")


def check_fractions(val_fraction: float, test_fraction: float, records: str) -> None:
    require(
        val_fraction >= 0 and test_fraction >= 0 and val_fraction + test_fraction < 1,
        f"val_fraction and test_fraction must leave {records} to train on, but are {val_fraction} and {test_fraction}.",
    )


def hash_split(ids: list[str], val_fraction: float, test_fraction: float, seed: int) -> dict[str, Tensor]:
    position = torch.from_numpy(hash_ids(ids, seed, "split") / 2.0**64)
    test, held_out = position < test_fraction, position < test_fraction + val_fraction
    return {"train_mask": ~held_out, "val_mask": held_out & ~test, "test_mask": test}


def visible(graph: Graph, stage: str, inductive: bool) -> Graph:
    """The part of the graph that a stage may see. Snapshots after a stage's last node are its future."""
    if stage == "test":
        return graph
    used = graph.mask("train_mask") if stage == "train" else graph.mask("train_mask") | graph.mask("val_mask")
    seen = torch.isin(graph.units, graph.units[used]) if inductive else torch.ones_like(used)
    if "snapshot" in graph.nodes and used.any():
        if inductive and stage == "val":  # A node that arrives after training is in no mask, and is seen.
            seen = ~torch.isin(graph.units, graph.units[graph.mask("test_mask") & ~used])
        seen &= graph.tensor("snapshot") <= graph.tensor("snapshot")[used].max()
    return graph if seen.all() else graph.subgraph(seen)
