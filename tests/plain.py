"""Somebody else's project. It imports nothing of ours."""

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch.nn import functional
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, Sequential
from torch_geometric.utils import remove_self_loops, to_undirected


def make_graph(n=60, features=8, classes=3, seed=0, ids=True):
    """Binary features and edges that both follow the class. The first 60% of the nodes train."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(n) % classes
    on_topic = torch.arange(features)[None] % classes == y[:, None]
    x = (torch.rand(n, features, generator=generator) < 0.1 + 0.7 * on_topic).float()
    source = torch.randint(n, (2 * n,), generator=generator)
    target = (source + classes * torch.randint(1, 5, (2 * n,), generator=generator)) % n
    edge_index = to_undirected(remove_self_loops(torch.stack([source, target]))[0], num_nodes=n)
    place = torch.arange(n) / n
    data = Data(x=x, edge_index=edge_index, y=y)
    data.train_mask, data.val_mask, data.test_mask = place < 0.6, (place >= 0.6) & (place < 0.8), place >= 0.8
    if ids:
        data.node_id = torch.arange(n) + 100
    return data


def loader(data):
    return DataLoader([data])


class Plain(LightningModule):
    def __init__(self, features: int = 8, classes: int = 3, lr: float = 0.05, dropout: float = 0.2):
        super().__init__()
        self.save_hyperparameters()
        self.first, self.second = GCNConv(features, 8), GCNConv(8, classes)

    def forward(self, x, edge_index):
        hidden = functional.dropout(self.first(x, edge_index).relu(), self.hparams.dropout, self.training)
        return self.second(hidden, edge_index)

    def loss(self, batch, mask):
        return functional.cross_entropy(self(batch.x, batch.edge_index)[mask], batch.y[mask])

    def training_step(self, batch, batch_idx):
        return self.loss(batch, batch.train_mask)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch, batch.val_mask), batch_size=1)

    def test_step(self, batch, batch_idx):
        correct = self(batch.x, batch.edge_index).argmax(1) == batch.y
        self.log("test_accuracy", correct[batch.test_mask].float().mean(), batch_size=1)

    def predict_step(self, batch, batch_idx):
        return self(batch.x, batch.edge_index)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


class PlainData(LightningDataModule):
    def train_dataloader(self):
        return loader(make_graph())

    def test_dataloader(self):
        return loader(make_graph())


class LateData(LightningDataModule):
    """It knows its sizes only after setup."""

    def setup(self, stage):
        self.data, self.num_features, self.num_classes = make_graph(features=11, classes=4), 11, 4

    def train_dataloader(self):
        return loader(self.data)


class OneGraph(InMemoryDataset):
    def __init__(self, transform):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate([make_graph()])


def make_sequential(depth):
    """PyG generates its forward only when it can import the module that built it."""
    return Sequential("x, edge_index", [(GCNConv(8, width), "x, edge_index -> x") for width in [8, 3][-depth:]])
