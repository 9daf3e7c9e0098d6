"""Loading CSV tables of a million nodes, against pyarrow alone, one sampled epoch on them, and a wide table."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import csv

from benchmarks.common import Row, bare_trainer, duration, in_new_process, peak_memory, seconds
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.data import TableDataModule

NODES = int(os.environ.get("GRAPHTRUST_TABLE_NODES", 1_000_000))
EDGES, FEATURES, CLASSES = 10 * NODES, 32, 5
NEIGHBOURS = [10, 5]


def write_tables(folder: Path, prefix: str) -> None:
    """Shuffled ids, features with four decimals that depend on the class, and edges between random nodes."""
    random = np.random.default_rng(0)
    ids = pc.binary_join_element_wise(prefix, pa.array(random.permutation(NODES)).cast(pa.string()), "")
    label = random.integers(CLASSES, size=NODES)
    features = {f"f{i}": (random.normal(size=NODES) + (label == i % CLASSES)).round(4) for i in range(FEATURES)}
    names = pa.array([f"class_{number}" for number in range(CLASSES)])
    plain = csv.WriteOptions(quoting_style="none", quoting_header="none")
    csv.write_csv(pa.table({"id": ids, **features, "label": names.take(label)}), folder / "nodes.csv", plain)
    ends = {name: ids.take(random.integers(NODES, size=EDGES)) for name in ("source", "target")}
    csv.write_csv(pa.table(ends), folder / "edges.csv", plain)


def with_pyarrow(folder: Path) -> None:
    """Parse both files, with the types that pyarrow infers, and look up each edge's ends."""
    nodes, edges = csv.read_csv(folder / "nodes.csv"), csv.read_csv(folder / "edges.csv")
    for end in ("source", "target"):
        assert pc.index_in(edges[end], nodes["id"]).null_count == 0


def load_and_train(folder: Path, train: bool) -> dict[str, float]:
    """Runs in a process of its own, so that the peak memory is its own."""
    torch.set_num_threads(1)
    pa.set_cpu_count(1)
    data = TableDataModule(folder / "nodes.csv", folder / "edges.csv", num_neighbors=NEIGHBOURS, batch_size=1024)
    found = {"load": seconds(lambda: data.graph, repeats=1), "load peak": peak_memory()}
    assert data.graph.x.shape == (NODES, FEATURES) and data.graph.num_edges > 1.99 * EDGES
    if train:
        trainer, start = bare_trainer(max_epochs=1), time.process_time()
        trainer.fit(NodeClassifier(arch="sage"), data)
        found |= {"epoch": time.process_time() - start, "steps": trainer.global_step}
        found["loss"] = float(trainer.callback_metrics["train_loss"])
    return found


def wide_table(folder: Path) -> Row:
    """Wisconsin's web pages, against pandas reading the same two files."""
    nodes, edges = folder / "wisconsin.content", folder / "wisconsin.cites"
    ours = seconds(lambda: TableDataModule(nodes, edges, label_column=-1).graph, repeats=9)
    baseline = seconds(
        lambda: [pd.read_csv(nodes, sep="\t", header=None), pd.read_csv(edges, sep=";", header=None)], repeats=9
    )
    return Row(
        "Load Wisconsin: 265 nodes, 1,703 feature columns",
        duration(ours),
        f"pandas, reading the files: {duration(baseline)}",
        f"{ours / baseline:.1f}× the time",
        "≤ 5×",
        ours <= 5 * baseline,
    )


def measure() -> Iterator[Row]:
    pa.set_cpu_count(1)
    if root := os.environ.get("GRAPHTRUST_DATA"):
        yield wide_table(Path(root, "small_tables"))
    size = f"{NODES:,} nodes, {EDGES:,} edges, {FEATURES} features"
    for kind, prefix in (("integer", ""), ("text", "user-")):
        with TemporaryDirectory() as name:
            folder = Path(name)
            write_tables(folder, prefix)
            baseline = seconds(lambda folder=folder: with_pyarrow(folder), repeats=1)  # type: ignore[misc]
            found, peak = in_new_process(load_and_train, folder, kind == "text")
        ratio = found["load"] / baseline
        yield Row(
            f"Load CSV tables with {kind} ids: {size}",
            f"{duration(found['load'])}, {found['load peak']:.1f} GB",
            f"pyarrow, reading and resolving ids: {duration(baseline)}",
            f"{ratio:.1f}× the time",
            "≤ 3×, < 4 GB",
            ratio <= 3 and found["load peak"] < 4,
        )
    yield Row(
        f"Then one epoch of SAGE, sampling {NEIGHBOURS} neighbours: {found['steps']:,.0f} steps of 1,024 nodes",
        f"{duration(found['epoch'])}, {peak:.1f} GB",
        result=f"training loss {found['loss']:.2f}; chance is {np.log(CLASSES):.2f}",
        target="< 4 GB",
        met=peak < 4 and found["loss"] < np.log(CLASSES),
    )
