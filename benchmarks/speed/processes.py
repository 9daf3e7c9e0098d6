"""Two gloo processes against one, with one thread each, in wall time. Starting the processes is not counted."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.common import Row, bare_trainer, duration, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.cli.terminal import tidy_output
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data import CitationDataModule
from lightning_graphtrust.integration.processes import on_ranks

TARGET = 1.6
Job = Callable[[CitationDataModule, dict[str, Any]], object]


def smoothing(data: CitationDataModule, devices: dict[str, Any]) -> None:
    bare_trainer(SmoothingCertificate(samples=10_000, baseline=False), **devices).test(
        _model(data), data, verbose=False
    )


def shards(data: CitationDataModule, devices: dict[str, Any]) -> None:
    bare_trainer(ShardedUnlearning(), max_epochs=200, **devices).fit(_model(data), data)


def _model(data: CitationDataModule) -> NodeClassifier:
    torch.manual_seed(0)
    return NodeClassifier(data.num_features, data.num_classes)


def _timed(job: Job, ranks: Ranks) -> float:
    torch.set_num_threads(1)
    data = CitationDataModule("Cora")
    ranks.gather(data.num_features)  # Every process has read the graph before the clock starts.
    devices = {"strategy": "ddp", "devices": ranks.size} if ranks.size > 1 else {}
    with tidy_output():
        return max(ranks.gather(seconds(lambda: job(data, devices), repeats=3, clock=time.perf_counter)))


def measure() -> Iterator[Row]:
    os.environ["OMP_NUM_THREADS"] = "1"
    for what, job in (
        ("Smoothing a GCN on Cora, 10,000 samples", smoothing),
        ("20 GCN shards on Cora, 200 epochs", shards),
    ):
        one = _timed(job, Ranks())
        two = on_ranks(bare_trainer(strategy="ddp_spawn", devices=2), partial(_timed, job))
        yield Row(
            f"{what}, two processes",
            duration(two),
            f"One process: {duration(one)}",
            f"{one / two:.2f}× faster",
            f"≥ {TARGET}×",
            one / two >= TARGET,
        )
