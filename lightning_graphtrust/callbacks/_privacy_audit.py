"""The audit's training run, and the loss attack on a trained module."""

import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from typing_extensions import override

from lightning_graphtrust.callbacks._base import quiet_lightning
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.modules import evaluating
from lightning_graphtrust.core.seeding import forked
from lightning_graphtrust.errors import GraphTrustWarning, require, require_count
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.privacy import randomness
from lightning_graphtrust.privacy.audit import AuditResult, attack_scores, judge
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.privacy.result import PrivacyResult

_CANARY_NORM = 100  # In clipping norms.
_MAX_CANARIES = 10_000  # Their features are a dense identity matrix.
_BATCH = 256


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


def audit_mechanism(
    callback: Callable[..., Callback], mechanism: Mechanism, claim: PrivacyResult, canaries: int, confidence: float
) -> AuditResult:
    """Take the ledger's steps again, through a real Trainer and ``callback``, on canaries instead of data."""
    require_count("canaries", canaries, 100)
    require(canaries <= _MAX_CANARIES, f"canaries must be at most {_MAX_CANARIES:,}, not {canaries:,}.")
    require(0 < confidence < 1, f"confidence must lie between 0 and 1, not {confidence!r}.")
    included = randomness.uniform(canaries) < 0.5
    x = functional.one_hot(included.nonzero().view(-1), canaries).float() * (_CANARY_NORM * mechanism.clip_norm)
    labels, no_edges = torch.zeros(len(x), dtype=torch.long), torch.zeros(2, 0, dtype=torch.long)
    if claim.unit == "graph":
        data = [Data(x=row, edge_index=no_edges, y=labels[:1]) for row in x.split(1)]
    else:
        data = [Data(x=x, edge_index=no_edges, y=labels, train_mask=labels == 0)]
    settings = asdict(mechanism) | {"epsilon": None, "max_epsilon": None, "loss_reduction": "sum", "denominator": 1.0}
    off: dict[str, Any] = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    with forked(torch.device("cpu")), quiet_lightning(), warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphTrustWarning)
        module = _Canaries(canaries)
        for z, sample_rate, steps in claim.ledger:
            privacy = callback(
                independent_weights=True, **settings | {"noise_multiplier": z, "sample_rate": sample_rate}
            )
            trainer = Trainer(
                accelerator="cpu",
                devices=1,
                plugins=[LightningEnvironment()],
                callbacks=[privacy],
                max_epochs=steps,
                enable_model_summary=False,
                **off,
            )
            trainer.fit(module, DataLoader(data))
    return judge(module.layer.weight.detach().view(-1), included, claim.epsilon, claim.delta, confidence)


def attack_nodes(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None) -> tuple[float, float] | None:
    """Tell training nodes from held-out ones by their loss. Each is scored alone, as singletons are trained."""
    member = graph.mask("train_mask")
    held_out = torch.stack([member & False, *map(graph.mask, graph.nodes.keys() & {"val_mask", "test_mask"})]).any(0)
    held_out &= ~torch.isin(graph.units, graph.units[member])
    graph = graph.keep_edges(graph.edge_index[0] == graph.edge_index[1])
    with evaluating(module), torch.no_grad():
        logits = logits_of(module, graph.copy(), logits_fn)
    return _loss_attack(logits[member | held_out], graph.labels[member | held_out], member[member | held_out])


def attack_graphs(module: nn.Module, members: list[Data], held_out: list[Data]) -> tuple[float, float] | None:
    """The same for whole graphs, with a module whose forward takes ``(x, edge_index, batch)``."""
    logits, labels, device = [], [], next(module.parameters()).device
    graphs = members + held_out
    with evaluating(module), torch.no_grad():
        for start in range(0, len(graphs), _BATCH):
            batch = Batch.from_data_list(graphs[start : start + _BATCH]).to(device)
            weights = {} if batch.edge_weight is None else {"edge_weight": batch.edge_weight}
            logits.append(module(batch.x, batch.edge_index, batch.batch, **weights))
            labels.append(batch.y.view(-1))
    return _loss_attack(torch.cat(logits), torch.cat(labels), torch.arange(len(graphs), device=device) < len(members))


def _loss_attack(logits: Tensor, labels: Tensor, member: Tensor) -> tuple[float, float] | None:
    """None without labelled records of both kinds."""
    labelled = (labels >= 0) & (labels < logits.size(1))
    if len(member[labelled].unique()) < 2:
        return None
    losses = functional.cross_entropy(logits[labelled].double(), labels[labelled], reduction="none")
    return attack_scores(-losses, member[labelled])
