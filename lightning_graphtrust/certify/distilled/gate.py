"""The gated vote, its exact radii, and the flips that attain them.

A node whose student is sure answers alone. Any other adds a quarter of a point to a class for each neighbour whose
student picks it. Votes and the gate read no edges, so an attack on other nodes and on edges changes only those counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from lightning_graphtrust.certify.parts import parts_of
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.core.graph import Graph

KINDS = ("edge_flips", "injected_nodes", "controlled_nodes")
_POINT, _VOTE = 4096, 1024  # Whole numbers make ties, and so the radii, exact.


@dataclass(frozen=True)
class GatedVote:
    """A node's neighbours are the other nodes with an edge to it, each counted once. All tensors are on the CPU.

    Args:
        graph: Its edges and its parts are read.
        scores: ``[nodes, classes]``, from each node's own features.
        margin: The lead at which a node answers alone.

    >>> graph = Graph(torch.tensor([[1, 2], [0, 0]]), {"x": torch.zeros(3, 1)})
    >>> rows = GatedVote(graph, torch.tensor([[0.51, 0.49], [0.0, 1.0], [0.0, 1.0]]), margin=0.05).rows()
    >>> rows.label, rows.radius["injected_nodes"]
    (tensor([1, 1, 1]), tensor([1., inf, inf]))
    """

    graph: Graph
    scores: Tensor
    margin: float

    def rows(self) -> Rows:
        supporters, lead = self._counts.gather(1, self._label[:, None]), self._lead
        # A controlled supporter moves a lead by two, a neighbour that votes for the rival by none, any other by one.
        others = self._voters.sum(1, keepdim=True) - 1
        controlled = torch.maximum((lead / 2).floor(), lead - supporters)
        controlled = controlled.masked_fill(others + supporters - self._counts <= lead, torch.inf)
        radii = (self._flip_leads, lead, controlled)
        radius = {kind: each.amin(1).float() for kind, each in zip(KINDS, radii, strict=True)}
        shares = functional.normalize(self._points.clamp(min=0).float(), p=1)
        return Rows(self.graph.ids, self._label, shares, radius, {"asked_neighbours": self._unsure})

    def attacked(self, targets: Tensor, budget: int) -> Graph:
        """The graph after the worst ``budget`` flips of each target's incoming edges, which no other node reads."""
        (source, target), n, votes = self._edges, self.graph.num_nodes, self._votes
        order, kept, added = target.argsort(), torch.ones_like(source, dtype=torch.bool), []
        starts, parts = torch.searchsorted(target[order], torch.arange(n + 1)), parts_of(self.graph)
        for node in (targets & self._flip_leads.isfinite().any(1)).nonzero().view(-1).tolist():
            incoming = order[starts[node] : starts[node + 1]]
            deleted = incoming[votes[source[incoming]] == self._label[node]][:budget]
            kept[deleted] = False
            strangers = (votes == self._flip_leads[node].argmin()) & (parts == parts[node]) & self.graph.predicted
            strangers[source[incoming]] = strangers[node] = False
            chosen = strangers.nonzero().view(-1)[: budget - len(deleted)]
            added.append(torch.stack([chosen, torch.full_like(chosen, node)]))
        return replace(self.graph, edge_index=torch.cat([self._edges[:, kept], *added], 1), edges={})

    @cached_property
    def _votes(self) -> Tensor:
        return self.scores.argmax(1)

    @cached_property
    def _unsure(self) -> Tensor:
        best = self.scores.topk(2).values
        return best[:, 0] - best[:, 1] < self.margin

    @cached_property
    def _edges(self) -> Tensor:
        keys, n, parts = self.graph.edge_keys().unique(), self.graph.num_nodes, parts_of(self.graph)
        source, target = keys // n, keys % n
        counted = (source != target) & self.graph.predicted[source] & (parts[source] == parts[target])
        return torch.stack([source[counted], target[counted]])

    @cached_property
    def _counts(self) -> Tensor:
        """``[nodes, classes]``: the neighbours' votes."""
        source, target = self._edges
        places = target * self.scores.size(1) + self._votes[source]
        return places.bincount(minlength=self.scores.numel()).view_as(self.scores)

    @cached_property
    def _voters(self) -> Tensor:
        """``[nodes, classes]``: the votes in each node's part of the graph, its own included."""
        parts, votes = parts_of(self.graph), functional.one_hot(self._votes, self.scores.size(1))
        totals = votes.new_zeros(int(parts.max()) + 1, votes.size(1))
        return totals.index_add(0, parts, votes * self.graph.predicted[:, None])[parts]

    @cached_property
    def _points(self) -> Tensor:
        return (self.scores * _POINT).round().long() + _VOTE * self._counts * self._unsure[:, None]

    @cached_property
    def _label(self) -> Tensor:
        return torch.where(self._unsure, self._points.argmax(1), self._votes)  # Of equals, the lowest class wins.

    @cached_property
    def _lead(self) -> Tensor:
        """``[nodes, classes]``: how many votes a rival can gain, or the winner lose, without a change."""
        label, classes = self._label[:, None], torch.arange(self.scores.size(1))
        lead = (self._points.gather(1, label) - self._points - (classes < label).long()) // _VOTE
        return lead.double().masked_fill((classes == label) | ~self._unsure[:, None], torch.inf)

    @cached_property
    def _flip_leads(self) -> Tensor:
        """The same, or infinite where the graph has too few supporters to cut off and rival's voters to link."""
        strangers = self._voters - self._counts - functional.one_hot(self._votes, self.scores.size(1))
        return self._lead.masked_fill(self._counts.gather(1, self._label[:, None]) + strangers <= self._lead, torch.inf)
