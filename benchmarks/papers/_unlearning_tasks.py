"""Ordinary PyG modules for five kinds of task, each trained whole and in five shards."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import transforms
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, GIN, Linear, SAGEConv, global_add_pool, to_hetero
from torch_geometric.utils import negative_sampling, remove_self_loops, to_undirected

from benchmarks.common import bare_trainer, spread, table
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.data import CitationDataModule, GraphCollectionDataModule
from lightning_graphtrust.integration.trainers import quiet_lightning

SHARDS, SEEDS = 5, (1,)  # The recipes were chosen on the split of seed 0.
EPOCHS, PATIENCE, UNSTEERED_EPOCHS = 200, 20, 50
# A module, its training and validation loaders, the batch to test on, and the score of that batch's outputs.
Project = tuple[LightningModule, list[DataLoader], Any, Callable[[Tensor], float]]


class Module(LightningModule):
    """A subclass has ``loss(batch, split)``."""

    def __init__(self, net: nn.Module, lr: float = 0.01, weight_decay: float = 5e-4) -> None:
        super().__init__()
        self.net, self.lr, self.weight_decay = net, lr, weight_decay

    def forward(self, data: Any) -> Tensor:
        return self.net(data.x, data.edge_index)

    def training_step(self, batch: Any) -> Tensor:
        return self.loss(batch, "train")

    def validation_step(self, batch: Any) -> None:
        self.log("val_loss", self.loss(batch, "val"), batch_size=getattr(batch, "num_graphs", 1))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr, weight_decay=self.weight_decay)


class Sage(nn.Module):
    """A linear layer narrows the features, and two SAGE layers follow."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.narrow, self.drop = Linear(-1, 64), nn.Dropout(0.5)
        self.first, self.second = SAGEConv(64, 64), SAGEConv(64, outputs)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = self.first(self.drop(self.narrow(x).relu()), edge_index).relu()
        return self.second(self.drop(hidden), edge_index)


class Papers(Module):
    def forward(self, data: HeteroData) -> Tensor:
        return self.net(data.x_dict, data.edge_index_dict)["paper"]

    def loss(self, batch: HeteroData, split: str) -> Tensor:
        mask = batch["paper"][f"{split}_mask"]
        return functional.cross_entropy(self(batch)[mask], batch["paper"].y[mask])


class Links(Module):
    def forward(self, data: Data, pairs: Tensor | None = None) -> Tensor:
        z, pairs = super().forward(data), data.edge_label_index if pairs is None else pairs
        return (z[pairs[0]] * z[pairs[1]]).sum(1)

    def loss(self, batch: Data, split: str) -> Tensor:
        pairs, labels = batch.edge_label_index, batch.edge_label
        if split == "train":
            drawn = negative_sampling(batch.edge_index, batch.num_nodes, pairs.size(1))
            pairs, labels = torch.cat([pairs, drawn], 1), torch.cat([labels, labels.new_zeros(drawn.size(1))])
        return functional.binary_cross_entropy_with_logits(self(batch, pairs), labels)


class Labels(Module):
    def loss(self, batch: Data, split: str) -> Tensor:
        mask = batch[f"{split}_mask"]
        return functional.binary_cross_entropy_with_logits(self(batch)[mask], batch.y[mask])


class Values(Module):
    def loss(self, batch: Data, split: str) -> Tensor:
        mask = batch[f"{split}_mask"]
        return functional.mse_loss(self(batch)[mask], batch.y[mask])


class Graphs(Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__(net, lr=0.003, weight_decay=0.0)
        self.head = nn.Linear(64, 2)

    def forward(self, data: Batch) -> Tensor:
        return self.head(global_add_pool(super().forward(data).relu(), data.batch))

    def loss(self, batch: Batch, split: str) -> Tensor:
        return functional.cross_entropy(self(batch), batch.y)


def _folder(name: str) -> Path:
    return Path(os.environ["GRAPHTRUST_DATA"], name)


def _split(size: int) -> dict[str, Tensor]:
    place = torch.randperm(size) / size
    return {"train_mask": place < 0.7, "val_mask": (place >= 0.7) & (place < 0.8), "test_mask": place >= 0.8}


def _graph(x: Any, edges: pd.DataFrame, y: Any) -> Data:
    edge_index = to_undirected(remove_self_loops(torch.tensor(edges.iloc[:, :2].to_numpy().T).long())[0])
    return Data(torch.as_tensor(x).float(), edge_index, y=torch.as_tensor(y).float(), **_split(len(x)))


def acm() -> Project:
    """A paper is its words, as 0 and 1. Authors have no features of their own, and a subject is its one-hot number."""
    data, folder = HeteroData(), _folder("acm")
    y = torch.from_numpy(np.load(folder / "labels.npy")).long()
    x = torch.from_numpy(sparse.load_npz(folder / "p_feat.npz").toarray() > 0).float()
    data["paper"].update({"x": x, "y": y, **_split(len(y))})
    for kind, name in (("author", "pa.txt"), ("subject", "ps.txt")):
        data["paper", "has", kind].edge_index = torch.from_numpy(np.loadtxt(folder / name, dtype=np.int64).T.copy())
    data["author"].x, data["subject"].x = torch.ones(7167, 1), torch.eye(60)
    data, test = transforms.ToUndirected()(data), data["paper"].test_mask
    net = to_hetero(Sage(3), data.metadata())
    return Papers(net), [DataLoader([data])] * 2, data, lambda out: accuracy_score(y[test], out[test].argmax(1))


def cora_links() -> Project:
    cora = CitationDataModule("Cora").graph
    split = transforms.RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    training, validation, test = split(Data(cora.x, cora.edge_index))

    def score(out: Tensor) -> float:
        return roc_auc_score(test.edge_label, out if out.dim() == 1 else out[:, 1] - out[:, 0])

    module = Links(GCN(cora.num_features, 128, 2, 64), weight_decay=0.0)
    return module, [DataLoader([training]), DataLoader([validation])], test, score


def humloc() -> Project:
    x, y = (np.loadtxt(_folder("humloc") / name, delimiter=",") for name in ("features.csv", "labels.csv"))
    data = _graph(x, pd.read_csv(_folder("humloc") / "edge_list.csv"), y)
    module, test = Labels(GCN(32, 64, 2, 14, dropout=0.5)), data.test_mask
    return module, [DataLoader([data])] * 2, data, lambda out: roc_auc_score(data.y[test], out[test], average="micro")


def proteins() -> Project:
    """Without validation: a shard's share of it, about 22 graphs, is too small to choose an epoch."""
    source = GraphCollectionDataModule(name="PROTEINS", val_fraction=0.0, split_seed=torch.initial_seed())
    test, module = (
        Batch.from_data_list(source.splits["test"]),
        Graphs(GIN(source.num_features, 64, 3)),
    )
    loaders = [DataLoader(source.splits["train"], 64, shuffle=True)]
    return module, loaders, test, lambda out: accuracy_score(test.y, out.argmax(1))


def chameleon() -> Project:
    """The target is the logarithm of a page's traffic."""
    folder = _folder("chameleon")
    traffic = pd.read_csv(folder / "chameleon_target.csv").sort_values("id")["target"].to_numpy()
    x = torch.zeros(len(traffic), 3132)
    for page, words in json.loads((folder / "chameleon.json").read_bytes()).items():
        x[int(page), words] = 1
    data = _graph(x, pd.read_csv(folder / "chameleon_edges.csv"), np.log(traffic)[:, None])
    module, test = Values(Sage(1)), data.test_mask
    return module, [DataLoader([data])] * 2, data, lambda out: r2_score(data.y[test], out[test])


PROJECTS: dict[tuple[str, str, str], Callable[[], Project]] = {
    ("ACM", "SAGE with `to_hetero`", "Accuracy"): acm,
    ("Cora links", "GCN, dot product", "AUC"): cora_links,
    ("HumLoc", "GCN", "Micro-AUROC"): humloc,
    ("PROTEINS", "GIN", "Accuracy"): proteins,
    ("Chameleon", "SAGE", "R²"): chameleon,
}


def score(project: Callable[[], Project], seed: int, sharded: bool) -> float:
    """Given a validation loader, both ways stop early on its loss, and keep their best epoch."""
    torch.manual_seed(seed)
    module, loaders, test, judge = project()
    with TemporaryDirectory() as folder, quiet_lightning():
        best, shards = ModelCheckpoint(folder, monitor="val_loss"), ShardedUnlearning(Path(folder, "s"), SHARDS)
        trainer = bare_trainer(*[shards] * sharded, max_epochs=UNSTEERED_EPOCHS)
        if len(loaders) > 1:
            callbacks = [EarlyStopping("val_loss", patience=PATIENCE), best, *[shards] * sharded]
            trainer = bare_trainer(*callbacks, max_epochs=EPOCHS, limit_val_batches=1.0, enable_checkpointing=True)
        trainer.fit(module, *loaders)
        if best.best_model_path:
            module.load_state_dict(torch.load(best.best_model_path)["state_dict"])
        with torch.no_grad():
            return float(judge((shards.ensemble if sharded else module.eval())(test)))


def tasks() -> str:
    rows = []
    for cells, project in PROJECTS.items():
        whole, shards = ([score(project, seed, sharded) for seed in SEEDS] for sharded in (False, True))
        rows.append([*cells, spread(whole), spread(shards), mean(shards) - mean(whole)])
    return table(["Data", "Model", "Score", "Unsharded", f"{SHARDS} shards", "Difference"], rows)
