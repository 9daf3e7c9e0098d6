"""A request to the ridge model against retraining a GCN, and its memory on a large graph."""

import time
from collections.abc import Iterator
from itertools import islice
from tempfile import TemporaryDirectory

import torch

from benchmarks.common import Row, bare_trainer, duration, in_new_process, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.data import GraphDataModule, SocialDataModule, SyntheticDataModule

LARGE = 200_000


def requests(data: GraphDataModule, sizes: tuple[int, ...], repeats: int) -> list[tuple[float, float]]:
    """For each size of request, the CPU time and the time on the clock, which includes waiting for the disk."""
    with TemporaryDirectory() as folder:
        bare_trainer(stored := ShardedUnlearning(f"{folder}/store"), max_epochs=1).fit(
            NodeClassifier(arch="ridge"), data
        )
        _, subjects, times = stored.ensemble, iter(sorted(stored.assignment)), []
        for size in sizes:
            start = time.perf_counter()
            cpu = seconds(lambda size=size: stored.forget(list(islice(subjects, size))), repeats)
            times.append((cpu, (time.perf_counter() - start) / repeats))
        return times


def large_request() -> float:
    torch.set_num_threads(1)
    return requests(SyntheticDataModule(LARGE, num_features=64, average_degree=10, inductive=True), (100,), 1)[0][0]


def facebook() -> Iterator[Row]:
    data = SocialDataModule("Facebook-pages", "random", inductive=True, val_fraction=0.0)
    sparse = GraphDataModule(data.graph.clone().update({"x": data.graph.x.to_sparse()}), inductive=True)
    times, start = requests(data, (1, 100), 3), time.perf_counter()
    scratch = seconds(lambda: bare_trainer(max_epochs=50).fit(NodeClassifier(), sparse), 1)
    clock = time.perf_counter() - start
    for size, (ours, waited) in zip(("1 node", "100 nodes"), times, strict=True):
        yield Row(
            f"Forgetting {size} of Facebook pages with ridge, disk included",
            duration(ours),
            f"retraining the GCN for 50 epochs: {duration(scratch)}",
            f"{scratch / ours:.1f}× faster ({clock / waited:.1f}× on the clock)",
            "≥ 3×",
            scratch / ours >= 3,
        )


def measure() -> Iterator[Row]:
    yield from facebook()
    ours, peak = in_new_process(large_request)
    what = f"Fitting ridge on {LARGE:,} generated nodes with 64 features, and forgetting 100"
    yield Row(what, f"{duration(ours)} a request", "", f"{peak:.2f} GB", "under 2 GB", peak < 2)
