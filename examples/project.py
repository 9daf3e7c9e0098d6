"""An existing project: a LightningModule and a PyG DataLoader that import nothing from lightning_graphtrust."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv
from torch_geometric.utils import stochastic_blockmodel_graph


class MyGNN(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.first = GCNConv(16, 32)
        self.second = GCNConv(32, 3)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = functional.dropout(self.first(x, edge_index).relu(), 0.5, self.training)
        return self.second(hidden, edge_index)

    def training_step(self, batch: Data, batch_idx: int) -> Tensor:
        logits = self(batch.x, batch.edge_index)
        return functional.cross_entropy(logits[batch.train_mask], batch.y[batch.train_mask])

    def test_step(self, batch: Data, batch_idx: int) -> None:
        correct = self(batch.x, batch.edge_index).argmax(1) == batch.y
        self.log("test_accuracy", correct[batch.test_mask].float().mean(), batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)


def make_loader() -> DataLoader:
    """A generated graph of three communities with noisy features."""
    torch.manual_seed(0)
    y = torch.arange(3).repeat_interleave(300)
    x = torch.randn(900, 16) + 1.5 * functional.one_hot(y, 16)
    edge_index = stochastic_blockmodel_graph([300] * 3, 0.001 + 0.015 * torch.eye(3))
    train_mask = torch.rand(900) < 0.7
    return DataLoader([Data(x=x, edge_index=edge_index, y=y, train_mask=train_mask, test_mask=~train_mask)])
