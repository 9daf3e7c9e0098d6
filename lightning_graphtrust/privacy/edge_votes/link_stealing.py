"""The attack of He et al., "Stealing Links from Graph Neural Networks" (2021): linked nodes get alike predictions."""

import torch
from torch import Tensor

from lightning_graphtrust.errors import require
from lightning_graphtrust.privacy.audit import attack_scores
from lightning_graphtrust.privacy.edge_votes.votes import pairs_of

_MOST_PAIRS = 100_000


def steal_links(logits: Tensor, edge_index: Tensor) -> tuple[float, float]:
    """The AUC for telling edges from random other pairs, and the true-positive rate at 1% false positives."""
    nodes, generator = len(logits), torch.Generator().manual_seed(0)
    linked = pairs_of(edge_index, nodes)
    others = pairs_of(torch.randint(nodes, (2, min(linked.size(1) + 100, _MOST_PAIRS)), generator=generator), nodes)
    others = others[:, ~torch.isin(others[0] * nodes + others[1], linked[0] * nodes + linked[1])]
    linked = linked[:, torch.randperm(linked.size(1), generator=generator)[:_MOST_PAIRS]]
    require(linked.numel() and others.numel(), "Link stealing needs pairs of nodes with an edge, and pairs without.")
    one, other = logits.softmax(1)[torch.cat([linked, others], dim=1)]
    return attack_scores(-(one - other).norm(dim=1), torch.arange(len(one)) < linked.size(1))
