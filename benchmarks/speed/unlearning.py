"""One node request against unsharded retraining, and how GPFB scales."""

import time
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.common import Row, bare_trainer, duration, in_new_process, peak_memory, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.data import CitationDataModule, GraphDataModule, SyntheticDataModule
from lightning_graphtrust.unlearning import gpfb

SMALL, LARGE = 20_000, 200_000


def request(name: str, data: GraphDataModule, epochs: int, repeats: int, target: int) -> Row:
    """In wall time, since a request waits for the disk."""
    torch.manual_seed(0)
    bare_trainer(sharded := ShardedUnlearning(), max_epochs=epochs).fit(NodeClassifier(), data)
    subjects = iter(sorted(sharded.assignment))
    ours = seconds(lambda: sharded.forget([next(subjects)]), 5, time.perf_counter)
    scratch = seconds(lambda: bare_trainer(max_epochs=epochs).fit(NodeClassifier(), data), repeats, time.perf_counter)
    what = f"Forgetting a node of {name}: a GCN in 20 shards, {epochs} epochs, disk included"
    baseline, ratio = f"unsharded retraining: {duration(scratch)}", scratch / ours
    return Row(what, duration(ours), baseline, f"{ratio:.1f}× faster", f"≥ {target}×", ratio >= target)


def generated(num_nodes: int) -> SyntheticDataModule:
    return SyntheticDataModule(num_nodes, num_features=64, average_degree=10, inductive=True)


def partition_time(edge_index: torch.Tensor, y: torch.Tensor, rotate: bool) -> tuple[float, float]:
    """The time, and the peak memory before it. It runs in a process that holds only the edges and the labels."""
    torch.set_num_threads(1)
    before = peak_memory()
    return seconds(partial(gpfb, edge_index, y, 20, rotate=rotate), 5), before


def measure() -> Iterator[Row]:
    yield request("Cora", CitationDataModule("Cora", "random", inductive=True, val_fraction=0.0), 100, 3, 3)
    yield request(f"{LARGE:,} generated ones", generated(LARGE), 10, 1, 15)
    graphs = [generated(size).graph for size in (SMALL, LARGE)]
    for name, rotate in (("GPFB-Fast", False), ("GPFB-SR", True)):
        ((small, _), _), ((large, before), peak) = (
            in_new_process(partition_time, graph.edge_index, graph.y, rotate) for graph in graphs
        )
        yield Row(
            f"{name} on {LARGE:,} generated nodes of mean degree 10, 20 shards",
            f"{duration(large)}, {peak - before:.2f} GB more",
            f"{SMALL:,} nodes: {duration(small)}",
            f"{large / small:.1f}× the time",
            "≤ 15×, under 1 GB",
            large / small <= 15 and peak - before < 1,
        )
