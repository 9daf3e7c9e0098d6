"""A gradient attack (PRBCD; Geisler et al., NeurIPS 2021) that keeps to a threat model.

PyG's attack may flip any pair of nodes. It is therefore run on an auxiliary graph without edges, whose pairs stand for
the admissible flips, of edges or of features.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_graphtrust.certify.smoothing.noise import nonzero_cells
from lightning_graphtrust.certify.votes import Logits
from lightning_graphtrust.core.graph import Graph

_EPOCHS = 30
_SHORTLIST = 10_000  # The candidates with the steepest gradient, which the search then works on.


@dataclass(frozen=True, eq=False)
class Flips:
    """Distinct entries of the adjacency matrix, or of the feature matrix, that may change.

    Attributes:
        entries: ``[2, flips]``: rows and columns.
        mirrored: Whether an edge flips together with its reverse, which is then not listed.
        row_budget: The most flips in each row, if limited.
    """

    entries: Tensor
    of_features: bool = False
    mirrored: bool = False
    row_budget: Tensor | None = None

    def __len__(self) -> int:
        return self.entries.size(1)

    def take(self, index: Tensor) -> "Flips":
        return replace(self, entries=self.entries[:, index])

    def relaxed(self, graph: Graph, amount: Tensor) -> Graph:
        """The graph with each flip made to a degree between 0 and 1. Edges get it as their ``edge_weight``."""
        if self.row_budget is not None:
            rows = self.entries[0]
            spent = amount.new_zeros(graph.num_nodes).index_add(0, rows, amount)
            amount = amount / (spent[rows] / self.row_budget[rows]).clamp(min=1)
        if self.of_features:
            x = graph.x if graph.x.is_floating_point() else graph.x.float()
            if x.is_sparse:
                keys, cells = self.entries[0] * x.size(1) + self.entries[1], nonzero_cells(x)
                place = torch.searchsorted(cells[0], keys).clamp(max=len(cells[0]) - 1)
                change = amount * torch.where(cells[0][place] == keys, -cells[1][place], 1)
                added = torch.sparse_coo_tensor(self.entries, change.to(x.dtype), x.shape, check_invariants=False)
                return graph.with_nodes(x=(x + added).coalesce())
            old = x[tuple(self.entries)]
            return graph.with_nodes(x=x.index_put(tuple(self.entries), old + amount * torch.where(old == 0, 1, -old)))
        entries, n = self.entries, graph.num_nodes
        if self.mirrored:
            entries, amount = torch.cat([entries, entries.flip(0)], 1), amount.repeat(2)
        keys, place = torch.cat([graph.edge_keys(), entries[0] * n + entries[1]]).unique(return_inverse=True)
        old, flipped = place[: graph.num_edges], place[graph.num_edges :]
        absent = ~torch.isin(flipped, old)
        kept = 1 - amount.new_zeros(len(keys)).index_add(0, flipped, amount)[old]
        own = graph.edges.get("edge_weight")
        weight = torch.cat([kept * own.view(-1) if isinstance(own, Tensor) else kept, amount[absent]])
        edge_index = torch.cat([graph.edge_index, entries[:, absent]], 1)
        return replace(graph, edge_index=edge_index, edges=graph.edges | {"edge_weight": weight})

    def applied(self, graph: Graph) -> Graph:
        """The graph with all flips made. An added edge has weight 1."""
        changed = replace(self, row_budget=None).relaxed(graph, torch.ones(len(self), device=graph.x.device))
        if self.of_features:
            return changed.with_nodes(x=changed.x.to(graph.x.dtype))
        listed = torch.cat([self.entries, self.entries.flip(0)], 1) if self.mirrored else self.entries
        kept = ~torch.isin(changed.edge_keys(), replace(graph, edge_index=listed).edge_keys())
        kept[graph.num_edges :] = True
        return replace(changed, edges={name: changed.edges[name] for name in graph.edges}).keep_edges(kept).sort_edges()


def steepness(logits: Logits, graph: Graph, flips: Flips, labels: Tensor, targets: Tensor) -> Tensor | None:
    """How fast each flip raises the attack's loss on the clean graph. None if the model has no such gradient."""
    amount = torch.full((len(flips),), 1e-7, device=graph.x.device, requires_grad=True)
    loss = attack_loss(logits(flips.relaxed(graph, amount)), labels, targets)
    gradient = torch.autograd.grad(loss, amount, allow_unused=True)[0] if loss.requires_grad else None
    return None if gradient is None else gradient.nan_to_num(0, 0, 0)


def search(
    logits: Logits, graph: Graph, flips: Flips, slopes: Tensor, labels: Tensor, targets: Tensor, budget: int
) -> Flips:
    """At most ``budget`` of the flips, within their row budgets, that misclassify many targets.

    Args:
        slopes: What :func:`steepness` gave.
        targets: Row numbers.
    """
    order = slopes.argsort(descending=True, stable=True)[: max(_SHORTLIST, 4 * budget)]
    flips, budget = flips.take(order), min(budget, len(order))
    if not budget or slopes[order[0]] <= 0:
        return flips.take(order[:0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch_geometric.contrib.*")
        from torch_geometric.contrib.nn import PRBCDAttack

    size = math.isqrt(max(len(flips), 2 * budget + 16)) + 2
    # PRBCD's step is lr × budget / nodes. This one moves the flips near the cut-off by about a half.
    lr = 0.5 * size / budget / float(slopes[order[:budget]].clamp(min=0).mean())
    model = _Auxiliary(lambda amount: logits(flips.relaxed(graph, amount)), len(flips), size)
    # Its block is drawn with replacement: at this size, it misses one pair in 3,000.
    attack = PRBCDAttack(model, 8 * size**2, _EPOCHS, 0, attack_loss, lr=lr, is_undirected=False, log=False)
    _, pairs = attack.attack(slopes.new_zeros(size, 1), order.new_empty(2, 0), labels, budget, targets)
    chosen = model.numbers(pairs).sort().values
    chosen = chosen[chosen < len(flips)]
    if flips.row_budget is not None:  # Of a row's flips, the steepest stay.
        rows, by_row = flips.entries[0, chosen].sort(stable=True)
        rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        chosen = chosen[by_row[rank < flips.row_budget[rows]]]
    return flips.take(chosen)


def attack_loss(scores: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """The mean lead of the best wrong class, in probability. It spends nothing on nodes that are lost or far away."""
    known = targets[labels[targets] < scores.size(1)]
    shares = scores[known].float().softmax(1)
    right = functional.one_hot(labels[known], scores.size(1)).bool()
    return (shares.masked_fill(right, 0).amax(1) - shares[right]).clamp(max=0.1).sum() / len(targets)


class _Auxiliary(nn.Module):
    """Reads the weights of the auxiliary graph's edges as the amounts of the real flips."""

    def __init__(self, logits: Callable[[Tensor], Tensor], count: int, size: int) -> None:
        super().__init__()
        self._logits, self._count, self._size = logits, count, size

    def numbers(self, pairs: Tensor) -> Tensor:
        return pairs[0] * (self._size - 1) + pairs[1] - (pairs[1] > pairs[0]).long()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor) -> Tensor:
        amount = edge_weight.new_zeros(self._size**2).index_add(0, self.numbers(edge_index), edge_weight.nan_to_num())
        return self._logits(amount[: self._count])
