"""The gated vote against enumeration, and the student's life: distilled, stored, served, exported and forgotten."""

import csv
import json
from itertools import combinations, combinations_with_replacement, product
from pathlib import Path

import numpy as np
import pytest
import torch
from collection import rings_and_stars
from helpers import fit, make_trainer
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphClassifier, GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, DistilledCertificate, HashCertificate, ShardedUnlearning
from lightning_graphtrust.certify.distilled.gate import GatedVote
from lightning_graphtrust.certify.distilled.student import Student
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.data import GraphDataModule, SyntheticDataModule
from lightning_graphtrust.models import load_exported

NODES, CLASSES, MARGIN = 7, 3, 0.3


def answer(own, heard):
    """The classifier, from a node's scores and its neighbours' votes."""
    best = sorted(own)
    if best[-1] - best[-2] >= MARGIN:
        return own.index(best[-1])
    points = [round(4096 * score) + 1024 * heard.count(number) for number, score in enumerate(own)]
    return points.index(max(points))


def smallest_attacks(own, votes, neighbours):
    """The fewest changes of each kind that turn a node, by trying all. ``votes`` are those of the other nodes."""
    others, heard = list(votes), [votes[node] for node in neighbours]
    clean = answer(own, heard)
    flips = (set(chosen) for count in range(NODES) for chosen in combinations(others, count))
    flipped = (len(each) for each in flips if answer(own, [votes[node] for node in neighbours ^ each]) != clean)
    injections = (each for count in range(12) for each in combinations_with_replacement(range(CLASSES), count))
    injected = (len(each) for each in injections if answer(own, heard + list(each)) != clean)
    controlled = (
        count
        for count in range(NODES)
        for chosen in combinations(others, count)
        for said in combinations_with_replacement([*range(CLASSES), None], count)  # None cuts the edge.
        if answer(own, [votes[node] for node in neighbours - set(chosen)] + list(said)) != clean
    )
    return clean, [next(each, np.inf) for each in (flipped, injected, controlled)]


def test_the_radii_equal_the_enumerated_ones():
    found = set()
    for seed in range(40):
        generator = torch.Generator().manual_seed(seed)
        scores = torch.rand(NODES, CLASSES, generator=generator, dtype=torch.float64) * 0.7
        scores = (scores * 4).round() / 4 if seed % 2 else scores  # With ties.
        entries = torch.randint(NODES, (2, 4 + seed), generator=generator)  # With loops and repeats.
        graph = Graph(entries, {"x": torch.zeros(NODES, 1)})
        vote = GatedVote(graph, scores, MARGIN)
        rows, own = vote.rows(), scores.tolist()
        for node in range(NODES):
            votes = {other: own[other].index(max(own[other])) for other in range(NODES) if other != node}
            neighbours = {source for source, target in entries.T.tolist() if target == node != source}
            label, smallest = smallest_attacks(own[node], votes, neighbours)
            radii = [float(radius[node]) for radius in rows.radius.values()]
            assert (label, radii) == (rows.label[node], [size - 1 for size in smallest])
            found.add(tuple(radii))
        for budget in range(4):  # The attack attains them, for all nodes in one graph.
            attacked = GatedVote(vote.attacked(torch.ones(NODES, dtype=torch.bool), budget), scores, MARGIN).rows()
            assert torch.equal(attacked.label != rows.label, rows.radius["edge_flips"] < budget)
    assert len(found) > 10 and any(flips > injected for flips, injected, _ in found)


def test_real_injected_and_controlled_nodes_keep_to_the_radii():
    module, data, certificate = Plain(), make_graph(), DistilledCertificate(margin=2.0)
    fit(module, data, certificate, epochs=20)
    clean, turned = certificate.predict(module, data), 0
    for count, rival in product((1, 2, 4), range(3)):
        fakes = torch.arange(60, 60 + count)
        loud = (1e30 if count == 2 else 1) * (torch.arange(8) % 3 == rival).float()
        attacked = type(data)(
            torch.cat([data.x, loud.expand(count, 8)]),
            torch.cat([data.edge_index, torch.cartesian_prod(fakes, torch.arange(60)).T], 1),
        )
        changed = certificate.predict(module, attacked).label[:60] != clean.label
        assert not (changed & (clean.radius["injected_nodes"] >= count)).any()
        turned += int(changed.sum())
    assert turned > 20


@pytest.mark.parametrize("sparse", [False, True])
def test_the_student_of_word_counts_is_the_ridge_solution_on_tfidf_rows(sparse):
    x, targets = (torch.rand(50, 40) < 0.1) * torch.randint(1, 4, (50, 40)).float(), torch.rand(50, 3)
    idf = (51 / (1 + (x != 0).sum(0))).log() + 1
    rows = torch.cat([torch.nn.functional.normalize(x * idf), torch.ones(50, 1)], 1).double()
    expected = rows @ torch.linalg.solve(rows.T @ rows + torch.eye(41), rows.T @ targets.double())
    given = x.to_sparse() if sparse else x
    torch.testing.assert_close(Student.fit(given, targets)(given), expected, atol=1e-3, rtol=0)


def test_the_student_of_measurements_learns_a_curved_border_at_any_scale():
    x = torch.randn(1200, 2)
    y, x = (x.norm(dim=1) > 1.2).long(), x * torch.tensor([1e4, 1e-3]) + torch.tensor([5e4, 0])
    student = Student.fit(x[:800], torch.eye(2)[y[:800]])
    assert (student(x[800:]).argmax(1) == y[800:]).double().mean() > 0.9
    torch.testing.assert_close(student(x[:1]), student(x)[:1])


@pytest.mark.parametrize("inductive", [False, True])
def test_fit_test_attack_and_predict(inductive):
    data, module = GraphDataModule(make_graph(120), inductive=inductive), NodeClassifier(lr=0.05)
    certificate, hashing = DistilledCertificate(0.5), HashCertificate(3, train_hashed=False, plain=True)
    trainer = make_trainer(certificate, hashing, epochs=15, limit_val_batches=0)
    trainer.fit(module, data)
    student = certificate.certifier.student
    trainer.test(module, data, verbose=False)
    result = certificate.attack(budgets=[1, 2, 5])
    assert certificate.certifier.student is student and result.certified_accuracy[0] > 0.8
    assert result.attack["accuracy"] == {str(r): result.certified_accuracy[r] for r in (0, 1, 2, 5)}
    assert result.certified_accuracy[5] < result.certified_accuracy[0]
    assert result.baseline["accuracy"] == hashing.result.baseline["accuracy"]
    for each in (result, hashing.result):
        assert each.seen_in_training == (not inductive) and ("Seen in training" in dict(each.notes)) != inductive
        degree = data.graph.edge_index[1].bincount()[data.graph.test_mask]
        assert each.isolable["1"] == (degree <= 1).double().mean()
    [served] = trainer.predict(module, data)
    assert torch.equal(served.label[data.graph.test_mask], result.rows().label)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["curves"].keys() == served.radius.keys()


def test_the_graph_of_a_fit_on_a_loader_is_remembered():
    data, module, hashing = make_graph(), Plain(), HashCertificate(3)
    fit(module, data.subgraph(torch.arange(54)), hashing).test(module, loader(data), verbose=False)
    assert hashing.result.seen_in_training == hashing.certify(module, data).seen_in_training == 0.5


def test_a_served_graph_never_teaches_the_student():
    module, data, certificate = Plain(), make_graph(), DistilledCertificate()
    with pytest.raises(GraphTrustError, match="no student"):
        certificate.predict(module, data)
    assert certificate.certify(module, data).seen_in_training == 1
    student = certificate.certifier.student
    certificate.predict(module, make_graph(seed=1))
    assert certificate.certifier.student is student
    fit(module, data, epochs=1)
    with pytest.raises(GraphTrustError, match="no student"):
        certificate.predict(module, data)
    certificate.distil(module, data)
    assert len(certificate.predict(module, data).ids) == 60


@pytest.mark.parametrize("uncovered", [False, True])
def test_a_private_models_student_reads_no_training_node(uncovered):
    module, data, certificate = Plain(), make_graph(), DistilledCertificate()
    trainer = fit(module, data, DifferentialPrivacy(8.0, include_uncovered=uncovered), certificate)
    assert certificate.served_state() is None
    trainer.test(module, loader(data), verbose=False)
    student, other = certificate.certifier.student, DistilledCertificate()
    data.x[:36], data.y[:36] = 1 - data.x[:36], 0
    other.distil(module, data)
    assert torch.equal(other.certifier.student.weight, student.weight)


def test_a_request_ends_the_student_even_if_no_shard_changes():
    data, certificate, unlearning = make_graph(), DistilledCertificate(), ShardedUnlearning("store", 2)
    trainer, aside = fit(Plain(), data, certificate, unlearning), DistilledCertificate()
    trainer.test(unlearning.ensemble, loader(data), verbose=False)
    aside.certify(unlearning.ensemble, data)
    assert unlearning.forget([159]).shards_retrained == ()
    assert certificate.served_state() is None and certificate.result.stale
    with pytest.raises(GraphTrustError, match="no student"):
        aside.predict(unlearning.ensemble, data)
    aside.certify(unlearning.ensemble, data)
    fresh = DistilledCertificate()
    fresh.distil(unlearning.ensemble, data.subgraph(torch.arange(59)))
    assert torch.equal(aside.certifier.student.weight, fresh.certifier.student.weight)


def test_a_spawned_fit_brings_its_student_home():
    module, data, certificate = NodeClassifier(8, 3), make_graph(), DistilledCertificate()
    fit(module, data, certificate, strategy="ddp_fork", devices=2)
    assert len(certificate.predict(module, data).ids) == 60


def test_a_run_stores_serves_exports_and_forgets_its_student(graphtrust):
    flags = "--data.num_nodes 150 --trainer.max_epochs 10 --unlearning.num_shards 2 -c callbacks/distilled.yaml"
    assert "against 1 edge flip" in graphtrust(f"fit {flags} --run_dir a").out
    served = list(csv.DictReader(graphtrust("predict --run_dir a").out.splitlines()))
    assert (
        "inf" in {row["radius_injected_nodes"] for row in served} and "Isolation" in Path("a/report.html").read_text()
    )

    graphtrust("export --run_dir a --out out")
    certificate, graph = DistilledCertificate(), SyntheticDataModule(num_nodes=150).graph
    rows = certificate.predict(load_exported("out", callbacks=[certificate]), graph)
    assert rows.radius["edge_flips"].tolist() == [float(row["radius_edge_flips"]) for row in served]

    [stored] = Path("a").rglob("distilled*")
    graphtrust(f"forget --run_dir a --nodes {rows.ids[int(graph.test_mask.nonzero()[0])]}")
    assert not stored.exists() and "graphtrust certify" in graphtrust("predict --run_dir a", status=1).err
    graphtrust("certify --run_dir a")
    assert len(graphtrust("predict --run_dir a").out.splitlines()) == 150


def test_a_private_run_exports_its_student(graphtrust):
    graphtrust("fit --data.num_nodes 100 --trainer.max_epochs 2 --privacy.epsilon 8 --distilled.margin 0.1 --run_dir a")
    graphtrust("export --run_dir a --out out")
    certificate, graph = DistilledCertificate(), SyntheticDataModule(num_nodes=100).graph
    rows = certificate.predict(load_exported("out", callbacks=[certificate]), graph)
    assert len(rows.ids) == (~graph.train_mask).sum()


def test_what_has_no_student_is_refused():
    graphs = [graph.update({"x": torch.rand(graph.num_nodes, 2)}) for graph in rings_and_stars(4)]
    with pytest.raises(GraphTrustError, match="For whole graphs"):
        DistilledCertificate().certify(GraphClassifier(2, 2), graphs)
    data = make_graph(200)
    data.x[:, 0] = data.edge_index[1].bincount(minlength=200)
    with pytest.raises(GraphTrustError, match="follow from the nodes' degrees"):
        fit(Plain(), data, DistilledCertificate())
    with pytest.raises(GraphTrustError, match="margin must be"):
        DistilledCertificate(-1)
