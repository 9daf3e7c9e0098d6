"""The attack keeps to each threat model and does harm, and the baseline reads no edges."""

import pytest
import torch
from helpers import edge_set, fit, on_two_ranks
from plain import Plain, make_graph
from torch_geometric.data import Data

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import (
    DistilledCertificate,
    HashCertificate,
    PageRankCertificate,
    SmoothingCertificate,
)
from lightning_graphtrust.certify.attack.search import Flips
from lightning_graphtrust.core.ranks import Ranks


@pytest.fixture
def attacked(monkeypatch):
    """The graphs that the attack ends with."""
    graphs, applied = [], Flips.applied
    monkeypatch.setattr(Flips, "applied", lambda *arguments: graphs.append(applied(*arguments)) or graphs[-1])
    return graphs


def attack(certificate, module, data, budget):
    fit(module, data, certificate, epochs=20)
    certificate.certify(module, data)
    result = certificate.attack(module, data, [budget])
    accuracy = result.attack["accuracy"]
    assert result.certified_accuracy.get(budget, 0) <= accuracy[str(budget)] < accuracy["0"]
    return result


def smoothing(*noise, **settings):
    return SmoothingCertificate(*noise, samples=200, seed=0, baseline=False, **settings)


@pytest.mark.parametrize(
    ("make", "unit"),
    [
        (lambda: smoothing((0, 0), (0.05, 0.5)), "feature_deletions"),
        (lambda: smoothing((0, 0), (0.3, 0)), "feature_additions"),
        (lambda: smoothing((0.02, 0)), "edge_additions"),
    ],
)
@pytest.mark.filterwarnings("ignore:200 samples cannot")
def test_smoothing_is_attacked_with_its_main_kind_alone(make, unit, attacked):
    data = make_graph()
    result, [graph] = attack(make(), NodeClassifier(8, 3, lr=0.05), data, 25), attacked
    before, after = edge_set(data.edge_index), edge_set(graph.edge_index)
    spent = {
        "feature_deletions": int((graph.x < data.x).sum()),
        "feature_additions": int((graph.x > data.x).sum()),
        "edge_deletions": len(before - after) / 2,
        "edge_additions": len(after - before) / 2,
    }
    assert result.attack["unit"] == unit and 0 < spent[unit] == sum(spent.values()) <= 25
    assert after == edge_set(graph.edge_index.flip(0))


@pytest.mark.parametrize("shape", ["undirected", "directed", "attributes"])
def test_the_hash_vote_is_attacked_within_its_pairs(shape, attacked):
    data = make_graph()
    data.x[data.test_mask] = 0  # Only their edges tell their class.
    if shape != "undirected":
        data.edge_index = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    if shape == "attributes":
        data.edge_attr = torch.ones(data.num_edges, 2)
    result, [graph] = attack(HashCertificate(2, baseline=False), Plain(), data, 12), attacked
    before, after = edge_set(data.edge_index), edge_set(graph.edge_index)
    assert 0 < len({frozenset(edge) for edge in before ^ after}) <= 12 and torch.equal(graph.x, data.x)
    assert (after <= before) == (shape == "attributes") and "imitates" in result.attack["statement"]


@pytest.mark.parametrize(("threat", "total"), [("remove", None), ("add_remove", None), ("add_remove", 30)])
def test_pagerank_is_attacked_within_its_budgets(threat, total, attacked, monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.certify.pagerank.decision.global_margins", lambda *given: given[4])
    data, certificate = make_graph(), PageRankCertificate(threat, global_budget=total, local_budget=2, baseline=False)
    data.edge_index = torch.cat([data.edge_index, torch.randint(60, (2, 150))], 1)
    result, [graph] = attack(certificate, NodeClassifier(8, 3, "ppnp", lr=0.05), data, 2), attacked
    before, after = edge_set(data.edge_index), edge_set(graph.edge_index)
    assert torch.tensor(list(before ^ after))[:, 0].bincount().max() <= 2 and len(before ^ after) <= (total or 120)
    assert {(int(a) - 100, int(b) - 100) for a, b in result.fixed_edges} <= after
    assert (after <= before) == (threat == "remove")


def test_two_ranks_share_the_budgets_and_agree_with_one(attacked):
    module, data, certificate = NodeClassifier(8, 3), make_graph(), smoothing()
    certificate.certify(module, data)

    def work():
        attacked.clear()
        return certificate.attack(budgets=[3, 9], ranks=Ranks.current()).attack, len(attacked)

    section, searches = work()
    assert searches == 2 and on_two_ranks(work) == [(section, 1)] * 2


def test_an_attack_needs_the_certificate_of_the_same_nodes():
    module, data, certificate = Plain(), make_graph(), HashCertificate(3, baseline=False)
    with pytest.raises(GraphTrustError, match="Certify first"):
        certificate.attack(module, data)
    certificate.certify(module, data)
    with pytest.raises(GraphTrustError, match="same weights and graph"):
        certificate.attack(module, make_graph(seed=1))
    with pytest.raises(GraphTrustError, match="attack budget"):
        certificate.attack(module, data, [-1])
    module, graphs = GraphClassifier(8, 2), [Data(data.x, data.edge_index, y=torch.tensor([y])) for y in (0, 1)]
    certificate.certify(module, graphs)
    with pytest.raises(GraphTrustError, match="node classification"):
        certificate.attack(module, graphs)


def test_the_baseline_is_the_student_and_reads_neither_test_labels_nor_the_global_generator():
    module, data = Plain(), make_graph()
    fit(module, data, epochs=20)

    def baseline(**changes):
        return HashCertificate(2).certify(module, data.clone().update(changes)).baseline

    state, found = torch.get_rng_state(), baseline()
    assert found["accuracy"] > 0.6 and torch.equal(torch.get_rng_state(), state) and "test nodes" in found["statement"]
    assert found["accuracy"] == DistilledCertificate(margin=0).certify(module, data).certified_accuracy[10]
    wrong = torch.where(data.test_mask, (data.y + 1) % 3, data.y)
    assert baseline(train_mask=data.train_mask | data.test_mask, y=wrong)["accuracy"] <= 1 - found["accuracy"]
    assert SmoothingCertificate((0, 0), (0.05, 0.5), samples=100).certify(module, data).baseline is None


@pytest.mark.cuda
@pytest.mark.parametrize("make", [lambda: SmoothingCertificate(samples=200, collective=True), HashCertificate])
def test_the_votes_are_certified_and_attacked_on_cuda(make):
    module, data, certificate = NodeClassifier(8, 3).cuda(), make_graph(), make()
    certificate.certify(module, data)
    result = certificate.attack(module, data, [1])
    assert result.certified_accuracy[1] <= result.attack["accuracy"]["1"] and result.baseline
    assert result.collective is None or result.collective["method"] == "lp"
