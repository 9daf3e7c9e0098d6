"""A user's module and data for a regression, or for several labels, which the command line can name."""

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from plain import loader, make_graph
from sklearn.metrics import r2_score, roc_auc_score
from torch.nn import functional


class Linear(LightningModule):
    def __init__(self, kind: str = "regression"):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1 if kind == "regression" else 2)
        self.criterion = functional.mse_loss if kind == "regression" else functional.binary_cross_entropy_with_logits

    def forward(self, x, edge_index):
        return self.layer(x)

    def training_step(self, batch, batch_idx):
        return self.criterion(self(batch.x, batch.edge_index)[batch.train_mask], batch.y[batch.train_mask])

    def test_step(self, batch, batch_idx):
        scores, y = self(batch.x, batch.edge_index)[batch.test_mask], batch.y[batch.test_mask]
        metric = ("test_r2", r2_score) if y.size(1) == 1 else ("test_auroc", roc_auc_score)
        self.log(metric[0], metric[1](y.numpy(), scores.numpy()), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.2)


class Targets(LightningDataModule):
    def __init__(self, kind: str = "regression"):
        super().__init__()
        self.data = make_graph()
        self.data.y = self.data.x[:, :1] * 2 if kind == "regression" else (self.data.x[:, :2] > 0).float()

    def train_dataloader(self):
        return loader(self.data)

    test_dataloader = train_dataloader
