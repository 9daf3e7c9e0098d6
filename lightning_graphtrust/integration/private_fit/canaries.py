"""The audit's training run."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from typing_extensions import override

from lightning_graphtrust.core.seeding import forked
from lightning_graphtrust.errors import GraphTrustWarning
from lightning_graphtrust.integration.inner_trainer import inner_trainer
from lightning_graphtrust.privacy.dp_adam.mechanism import DPAdam
from lightning_graphtrust.privacy.result import PrivacyResult

_CANARY_NORM = 100  # In clipping norms.


class _Canaries(LightningModule):
    """Canary i's gradient is its feature row, which points along weight i. Descent moves that weight up."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.layer = nn.Linear(count, 1, bias=False)
        nn.init.zeros_(self.layer.weight)

    @override
    def training_step(self, batch: Data, batch_idx: int = 0) -> Tensor:
        return -self.layer(batch.x).sum()

    @override
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1.0)


def canary_weights(callback: Callable[..., Any], mechanism: DPAdam, claim: PrivacyResult, included: Tensor) -> Tensor:
    """Take the ledger's steps again, through a real Trainer and ``callback``, on canaries instead of data."""
    x = functional.one_hot(included.nonzero().view(-1), len(included)).float() * (_CANARY_NORM * mechanism.clip_norm)
    labels, no_edges = torch.zeros(len(x), dtype=torch.long), torch.zeros(2, 0, dtype=torch.long)
    if claim.unit == "graph":
        data = [Data(x=row, edge_index=no_edges, y=labels[:1]) for row in x.split(1)]
    else:
        data = [Data(x=x, edge_index=no_edges, y=labels, train_mask=labels == 0)]
    settings = mechanism.settings() | {"epsilon": None, "max_epsilon": None, "loss_reduction": "sum", "denominator": 1}
    with forked(cpu := torch.device("cpu")), warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphTrustWarning)
        module = _Canaries(len(included))
        for z, rate, steps in claim.ledger:
            privacy = callback(**settings | {"noise_multiplier": z, "sample_rate": rate}, independent_weights=True)
            with inner_trainer(module, cpu, [privacy], max_epochs=steps) as trainer:
                trainer.fit(module, DataLoader(data))
    return module.layer.weight.detach().view(-1)
