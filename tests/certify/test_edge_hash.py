from dataclasses import replace
from itertools import combinations, product

import pytest
import torch
from collection import rings_and_stars
from helpers import edge_set, fit, make_trainer, same_bits
from plain import Plain, loader, make_graph
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, HashCertificate, ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.certify.edge_hash.subgraphs import subgraph_of_edges
from lightning_graphtrust.certify.votes import majority
from lightning_graphtrust.core.graph import from_data, stack


class Touchy(torch.nn.Module):
    """Any edge near a node may change its class to any other, so most certificates are tight."""

    def forward(self, x, edge_index):
        h = x.index_add(0, edge_index[1], x[edge_index[0]] * 1.7)
        return (h.index_add(0, edge_index[1], h[edge_index[0]] * 0.3) * 9).sin()


@pytest.mark.parametrize("num_subgraphs", [3, 4, 5])
def test_no_admissible_change_flips_a_certified_vote(num_subgraphs):
    """All 1,024 graphs on five nodes, each against every other."""
    pairs, x = torch.tensor(list(combinations(range(5), 2))).T, torch.randn(5, 3)
    bits, certificate = torch.tensor(list(product([0, 1], repeat=10))), HashCertificate(num_subgraphs)
    every = Batch.from_data_list(
        [Data(x=x, edge_index=torch.cat([pairs[:, row > 0], pairs[:, row > 0].flip(0)], 1)) for row in bits]
    )
    side_by_side = Data(every.x, every.edge_index, node_id=torch.arange(5).repeat(1024), snapshot=every.batch)
    votes = certificate.predict(Touchy(), side_by_side)
    label, radius = votes.label.view(1024, 5), votes.radius["edge_flips"].view(1024, 5)
    assert torch.equal(certificate.predict(Touchy(), every[677]).label, label[677])

    distance = torch.cdist(bits.float(), bits.float(), p=1)[..., None]
    nearest_flip = torch.where(label[:, None] != label, distance, torch.inf).amin(1)
    assert (radius < nearest_flip).all()
    assert ((radius == nearest_flip - 1) & (radius > 0)).any()


def test_the_radius_is_the_most_votes_that_may_move():
    """Every tally of seven votes on three classes, ties included."""
    tallies = torch.tensor([(a, b, 7 - a - b) for a in range(8) for b in range(8 - a)])
    rows = majority([""] * len(tallies), tallies, "edge_flips")
    assert rows.label.tolist() == [tally.index(max(tally)) for tally in tallies.tolist()]
    moved = torch.cdist(tallies.float(), tallies.float(), p=1) / 2
    assert torch.equal(rows.radius["edge_flips"] + 1, moved.masked_fill(rows.label[:, None] == rows.label, 9).amin(1))


def test_an_edge_keeps_its_subgraph_whatever_its_rows_direction_or_snapshot():
    def by_ids(graph, seed=0):
        pairs = (frozenset(graph.ids[row] for row in edge) for edge in graph.edge_index.T.tolist())
        return set(zip(pairs, subgraph_of_edges(graph, 4, seed).tolist(), strict=True))

    graph = from_data(make_graph(400))
    expected = by_ids(graph)
    assert len(expected) == graph.num_edges // 2 and by_ids(graph, seed=1) != expected
    assert by_ids(graph.subgraph(torch.randperm(400)[:300])) < expected
    assert by_ids(stack([graph, graph])) == expected
    assert by_ids(graph.with_nodes(node_id=graph.ids)) == expected
    assert subgraph_of_edges(graph, 4, 0).bincount().min() > 0.2 * graph.num_edges


class Watching(Plain):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x, edge_index):
        self.seen.append(frozenset(edge_set(edge_index)))
        return super().forward(x, edge_index)


def test_training_and_voting_see_the_same_subgraphs():
    data, module, hashing = make_graph(), Watching(), HashCertificate(4)
    data.edge_index = torch.cat([data.edge_index, torch.tensor([[3], [3]])], 1)
    trainer = fit(module, data, hashing, epochs=25)
    trained, module.seen = set(module.seen), []
    [votes] = trainer.predict(module, loader(data))
    assert trained == set(module.seen) and len(module.seen) == 4
    assert frozenset.union(*trained) == edge_set(data.edge_index) and frozenset.intersection(*trained) == {(3, 3)}

    trainer.test(module, loader(data), verbose=False)
    correct, radius = (votes.label == data.y)[48:], votes.radius["edge_flips"][48:]
    section = hashing.result.to_dict()
    assert section["certified_accuracy"] == {str(r): int((correct & (radius >= r)).sum()) / 12 for r in range(3)}
    assert section["certified_accuracy"]["1"] > 0.5 and "over 4 hashed subgraphs" in section["statement"]
    again = HashCertificate(**section["settings"]).certify(module, data)  # It has not seen the fit.
    assert replace(again, seen_in_training=1.0, notes=hashing.result.notes) == hashing.result


def test_a_graph_has_the_same_vote_in_any_batch():
    graphs = [graph.update({"x": torch.randn(graph.num_nodes, 2)}) for graph in rings_and_stars(12)]
    module, hashing = GraphClassifier(2, 2, hidden_channels=8), HashCertificate(3)
    trainer = make_trainer(hashing, limit_val_batches=0)
    trainer.fit(module, DataLoader(graphs, 5))
    trainer.test(module, DataLoader(graphs, 5), verbose=False)
    alone = torch.cat([hashing.predict(module, graph).shares for graph in graphs])
    assert torch.equal(hashing.result.votes.shares, alone) and "that graph's radius" in hashing.result.statement


def test_shards_train_on_the_subgraphs_and_forgetting_expires_the_certificate():
    hashing, fits = HashCertificate(3), [ShardedUnlearning(num_shards=2) for _ in range(2)]
    fit(Plain(), make_graph(), fits[0])
    fit(Plain(), make_graph(), fits[1], hashing).test(fits[1].ensemble, loader(make_graph()), verbose=False)
    assert not same_bits(fits[0].ensemble, fits[1].ensemble) and "150" in hashing.result.rows().ids
    fits[1].forget([150])
    assert hashing.result.stale and "150" not in hashing.result.rows().ids


def test_private_training_hashes_no_ids():
    """Row numbers shift with one more node, which would then move the edges of all others."""
    hashing, graph = HashCertificate(2), from_data(make_graph())
    fit(NodeClassifier(8, 3), make_graph(), hashing, DifferentialPrivacy(8.0, num_splits=2), epochs=1)
    assert len({frozenset(edge_set(hashing.certifier.augment(graph).edge_index)) for _ in range(5)}) == 5


def test_what_would_void_the_vote_is_refused():
    class Restless(Plain):
        def forward(self, x, edge_index):
            return torch.nn.functional.dropout(super().forward(x, edge_index))

    cached, data = Plain(), make_graph()
    cached.first.cached = True
    with pytest.raises(GraphTrustError, match="random numbers in eval mode"):
        HashCertificate().certify(Restless(), data)
    with pytest.raises(GraphTrustError, match="cached=True"):
        HashCertificate().certify(cached, data)
    with pytest.raises(GraphTrustError, match="at once"):
        fit(Plain(), data, HashCertificate(), SmoothingCertificate())
    with pytest.raises(GraphTrustError, match="second copy"):
        HashCertificate().certify(Plain(), data.update({"adj": torch.eye(60)}))
    with pytest.raises(GraphTrustError, match="at least 2"):
        HashCertificate(1)
