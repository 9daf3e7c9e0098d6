"""Private training, sharded training and a deletion on generated graphs of 100,000 and 1,000,000 nodes."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.common import Row, bare_trainer, duration, in_new_process, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.data import SyntheticDataModule

SIZES = (100_000, 1_000_000)
FEATURES, CLASSES = 64, 5
MAX_RATIO, MAX_MEMORY = 15, 12


def generated(num_nodes: int) -> SyntheticDataModule:
    """Ten undirected edges per node, so twenty entries of edge_index."""
    data = SyntheticDataModule(num_nodes, FEATURES, CLASSES, average_degree=20)
    data.graph  # noqa: B018  Generated now, outside the timing.
    return data


def wall_time(job: Callable[[], object]) -> float:
    torch.set_num_threads(1)
    return seconds(job, repeats=1, clock=time.perf_counter)


def private(num_nodes: int, _: Path) -> float:
    data, privacy = generated(num_nodes), DifferentialPrivacy(epsilon=2.0, delta=1e-7, sample_rate=0.01)
    return wall_time(lambda: bare_trainer(privacy, max_steps=100).fit(NodeClassifier(FEATURES, CLASSES), data))


def sharded(num_nodes: int, store: Path) -> float:
    data, shards = generated(num_nodes), ShardedUnlearning(store)
    (store.parent / "subject").write_text(str(int(data.graph.train_mask.nonzero()[0])))
    return wall_time(lambda: bare_trainer(shards, max_epochs=10).fit(NodeClassifier(FEATURES, CLASSES), data))


def deletion(_: int, store: Path) -> float:
    node = (store.parent / "subject").read_text()
    return wall_time(lambda: ShardedUnlearning.open(store, NodeClassifier(FEATURES, CLASSES)).forget([node]))


def measure() -> Iterator[Row]:
    jobs = {
        "Private GCN, 100 steps on 1% samples": private,
        "GCN in 20 shards, 10 epochs": sharded,
        "Opening that store and forgetting a node": deletion,
    }
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        for what, job in jobs.items():
            (small, _), (large, memory) = (
                in_new_process(job, size, Path(folder, "store"))
                for size, folder in zip(SIZES, (first, second), strict=True)
            )
            yield Row(
                f"{what}, {SIZES[1]:,} nodes",
                f"{duration(large)}, {memory:.1f} GB",
                f"{SIZES[0]:,} nodes: {duration(small)}",
                f"{large / small:.1f}× the time",
                f"≤ {MAX_RATIO}×, under {MAX_MEMORY} GB",
                large / small <= MAX_RATIO and memory < MAX_MEMORY,
            )
