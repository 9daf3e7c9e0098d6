"""Peak memory with wide sparse features, and of an ensemble with many classes."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from benchmarks.common import Row, bare_trainer, in_new_process
from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.models.ensemble import ShardEnsemble

NODES, COLUMNS, WORDS, CLASSES, EPOCHS = 100_000, 50_000, 50, 10, 2
MANY_CLASSES, SERVED_NODES, SHARDS = 200, 20_000, 20


def _edges(num_nodes: int) -> torch.Tensor:
    return to_undirected(torch.randint(num_nodes, (2, 5 * num_nodes)))


def bag_of_words() -> GraphDataModule:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # One word from each of so many equal ranges, so that a node has none twice.
    words = torch.randint(COLUMNS // WORDS, (NODES, WORDS)) + torch.arange(0, COLUMNS, COLUMNS // WORDS)
    entries = torch.stack([torch.arange(NODES).repeat_interleave(WORDS), words.view(-1)])
    x = torch.sparse_coo_tensor(entries, torch.ones(NODES * WORDS), (NODES, COLUMNS), check_invariants=False)
    return GraphDataModule(Data(x.coalesce(), _edges(NODES), y=torch.randint(CLASSES, (NODES,))))


def plain(_: Path) -> None:
    bare_trainer(max_epochs=EPOCHS).fit(NodeClassifier(arch="gcn"), bag_of_words())


def private(_: Path) -> None:
    privacy = DifferentialPrivacy(epsilon=2.0, delta=1e-6)
    bare_trainer(privacy, max_epochs=EPOCHS).fit(NodeClassifier(arch="gcn"), bag_of_words())


def sharded(store: Path) -> None:
    bare_trainer(ShardedUnlearning(store, SHARDS), max_epochs=EPOCHS).fit(NodeClassifier(arch="gcn"), bag_of_words())


def predicted(store: Path) -> None:
    bare_trainer().predict(ShardedUnlearning.open(store, NodeClassifier(arch="gcn")).ensemble, bag_of_words())


def many_classes() -> None:
    ensemble = ShardEnsemble("self_loop")
    members = {number: NodeClassifier(64, MANY_CLASSES, "gcn") for number in range(SHARDS)}
    ensemble.set_members(members, torch.zeros(SHARDS, MANY_CLASSES))
    labels = torch.randint(MANY_CLASSES, (SERVED_NODES,))
    bare_trainer().predict(
        ensemble, GraphDataModule(Data(torch.rand(SERVED_NODES, 64), _edges(SERVED_NODES), y=labels))
    )


def measure() -> Iterator[Row]:
    jobs = {
        f"A GCN on {NODES:,} nodes with {WORDS} of {COLUMNS:,} words each, {EPOCHS} epochs": plain,
        "The same, privately": private,
        f"The same, in {SHARDS} shards": sharded,
        "Opening that store and predicting every node": predicted,
    }
    dense = f"dense features alone: {4 * NODES * COLUMNS / 1e9:.0f} GB"
    with TemporaryDirectory() as folder:
        for what, job in jobs.items():
            _, peak = in_new_process(job, Path(folder, "store"))
            yield Row(what, f"{peak:.2f} GB", dense, target="under 4 GB", met=peak < 4)
    _, peak = in_new_process(many_classes)
    what = f"Predicting {MANY_CLASSES} classes for {SERVED_NODES:,} nodes with {SHARDS} shards"
    yield Row(what, f"{peak:.2f} GB", target="under 1 GB", met=peak < 1)
