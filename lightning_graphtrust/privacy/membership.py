"""Telling training records from held-out ones by their loss under the real weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import Graph, from_graphs
from lightning_graphtrust.core.modules import evaluating
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.errors import require
from lightning_graphtrust.privacy.audit import attack_scores

_BATCH = 256


def attack_nodes(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None) -> tuple[float, float]:
    """The scores of :func:`attack_scores`. Each node is scored alone, as singletons are trained."""
    member = graph.mask("train_mask")
    held_out = torch.stack([member & False, *map(graph.mask, graph.nodes.keys() & {"val_mask", "test_mask"})]).any(0)
    chosen = member | (held_out & ~torch.isin(graph.units, graph.units[member]))
    losses = _losses(Predictor.of(module, graph, logits_fn), graph.within(torch.arange(len(member)).to(member.device)))
    return _attack(losses[chosen.cpu()], member[chosen].cpu())


def attack_graphs(
    module: nn.Module, members: Sequence[Data], held_out: Sequence[Data], logits_fn: LogitsFn | None
) -> tuple[float, float]:
    """The same for whole graphs."""
    graphs = [*members, *held_out]
    predictor = Predictor.of(module, from_graphs(graphs[:_BATCH]), logits_fn)
    losses = [_losses(predictor, from_graphs(graphs[row : row + _BATCH])) for row in range(0, len(graphs), _BATCH)]
    return _attack(torch.cat(losses), torch.arange(len(graphs)) < len(members))


def _losses(predictor: Predictor, graph: Graph) -> Tensor:
    """NaN where there is no label."""
    task = predictor.task
    with evaluating(predictor.module), torch.no_grad():
        scores = predictor(graph.copy().to(next(predictor.module.parameters()).device)).cpu().double()
    targets, labelled = task.targets(graph).cpu(), task.labelled(graph, partly=True).cpu()
    if task.classifies:
        losses = functional.cross_entropy(scores, targets * labelled, reduction="none")
    else:
        loss = functional.mse_loss if task.kind == "regression" else functional.binary_cross_entropy_with_logits
        losses = loss(scores, targets.double(), reduction="none").nanmean(1)
    return losses.where(labelled, torch.nan)


def _attack(losses: Tensor, member: Tensor) -> tuple[float, float]:
    known = ~losses.isnan()
    require(len(member[known].unique()) == 2, "It needs labelled training and held-out data.")
    return attack_scores(-losses[known], member[known])
