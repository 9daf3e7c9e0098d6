"""EdgePrivacy as users meet it: no edge reaches anything but the one noisy release."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import DDP, fit, make_trainer, on_two_ranks
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from plain import Plain, loader, make_graph
from safetensors.torch import load_file

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    DistilledCertificate,
    EdgePrivacy,
    ShardedUnlearning,
    SmoothingCertificate,
)
from lightning_graphtrust.data import GraphDataModule, SyntheticDataModule
from lightning_graphtrust.models import load_exported
from lightning_graphtrust.privacy import randomness
from lightning_graphtrust.privacy.edge_votes.votes import pairs_of

MODELS = {"gcn": lambda: NodeClassifier(8, 3), "ridge": lambda: NodeClassifier(8, 3, "ridge"), "own": Plain}


class Degrees(Plain):
    """Its hook, which runs before any callback sees the batch, would put the edges into the features."""

    def on_after_batch_transfer(self, batch, index):
        batch.x = batch.x + batch.edge_index.size(1)
        return batch


def weak_features(n=900):
    data = make_graph(n)
    data.x = data.x + 1.5 * torch.randn(n, 8)
    return data


def fitted(module, data, **settings):
    privacy = EdgePrivacy(**settings or {"epsilon": 8.0})
    return privacy, fit(module, data, privacy, validate=True, epochs=20)


@pytest.mark.parametrize("make", [*MODELS.values(), Degrees])
def test_one_edge_changes_nothing_but_the_votes_and_those_by_at_most_one(make, no_noise):
    data, other = make_graph(), make_graph()
    edge = pairs_of(data.edge_index, 60)[:, -1]
    other.edge_index = data.edge_index[:, (data.edge_index.sort(0).values != edge[:, None]).any(0)]
    states = []
    for each in (data, other):
        torch.manual_seed(0)
        privacy, trainer = fitted(module := make(), each)
        states.append((module.state_dict(), privacy.state_dict()["release"], trainer.callback_metrics))
    (weights, release, metrics), (other_weights, other_release, other_metrics) = states
    torch.testing.assert_close((weights, metrics), (other_weights, other_metrics), atol=0, rtol=0)
    assert {name for name in release if str(release[name]) != str(other_release[name])} <= {"votes", "logits"}
    assert torch.equal(release["beliefs"], other_release["beliefs"])
    assert 0.5 < (release["votes"] - other_release["votes"]).norm() <= 1


@pytest.mark.parametrize("name", MODELS)
def test_the_votes_beat_the_model_alone_and_are_drawn_once(name, monkeypatch, replay):
    data, module = weak_features(), MODELS[name]()
    privacy, trainer = fitted(module, data)
    monkeypatch.setattr(randomness, "gaussian", None)
    [scores] = trainer.test(module, loader(data), verbose=False)
    [first], [second] = (trainer.predict(module, loader(data)) for _ in range(2))
    accuracy = (first.label == data.y)[data.test_mask].float().mean().item()
    assert scores["test_accuracy_with_votes" if name == "own" else "test_accuracy"] == pytest.approx(accuracy)
    assert accuracy > privacy.test_scores["accuracy_without_edges"] + 0.08
    assert torch.equal(first.probabilities, second.probabilities) and privacy.result.steps == 1


def test_the_measured_noise_is_that_of_the_claimed_epsilon():
    data = make_graph(6000)
    data.edge_index = data.edge_index[:, :0]
    privacy, _ = fitted(NodeClassifier(8, 3, "ridge"), data, epsilon=2.0)
    assert privacy.result.epsilon == pytest.approx(2, abs=0.01) and privacy.result.unit == "edge"
    assert privacy.state_dict()["release"]["votes"].std().item() == pytest.approx(1.994, rel=0.03)


def test_the_audit_passes_and_fails_without_noise(request):
    privacy, _ = fitted(Plain(), make_graph(), epsilon=2.0)
    assert privacy.audit(confidence=0.9999).passed
    request.getfixturevalue("no_noise")
    assert not privacy.audit().passed


def test_link_stealing_gains_only_as_the_noise_falls():
    data, found = weak_features(), {}
    for noise in (0.01, 1000.0):
        found[noise] = fitted(NodeClassifier(8, 3, "ridge"), data, noise_multiplier=noise)[0].steal_links(data)
    assert found[0.01]["auc"] > found[0.01]["auc_without_edges"] + 0.05
    assert found[1000.0]["auc"] == pytest.approx(found[1000.0]["auc_without_edges"], abs=0.04)


def test_another_graph_is_refused_or_charged():
    data, module = make_graph(), Plain()
    privacy, trainer = fitted(module, data, epsilon=2.0, max_epsilon=3.0)
    order = torch.randperm(60)
    assert torch.equal(privacy.predict(data.subgraph(order)).label, privacy.predict(data).label[order])
    rewired, changed = data.clone(), data.clone()
    rewired.edge_index, changed.x = data.edge_index[:, :50], data.x + 1
    for other, what in ((data.subgraph(order[:50]), "nodes"), (changed, "features"), (rewired, "edges")):
        with pytest.raises(GraphTrustError, match=f"other {what}"):
            trainer.predict(module, loader(other))
    with pytest.raises(GraphTrustError, match="not fitted under this callback"):
        privacy.release(Plain(), rewired)
    privacy.release(module, rewired)
    assert privacy.predict(rewired).ids and privacy.result.epsilon == pytest.approx(2.95, abs=0.01)
    with pytest.raises(GraphTrustError, match="privacy budget"):
        privacy.release(module, data)


def test_a_checkpoint_serves_the_same_votes_and_does_not_know_the_edges():
    data, privacy, saver = make_graph(), EdgePrivacy(8.0), ModelCheckpoint(".", "saved", monitor="val_loss")
    fit(Plain(), data, privacy, saver, validate=True)
    assert privacy.served_state()["local/edges"].encode() not in Path("saved.ckpt").read_bytes()
    [predicted] = make_trainer(later := EdgePrivacy(8.0)).predict(Plain(), loader(data), ckpt_path="saved.ckpt")
    assert torch.equal(predicted.probabilities, privacy.predict(data).probabilities) and later.result == privacy.result
    with pytest.raises(GraphTrustError, match="cannot resume"):
        make_trainer(EdgePrivacy(8.0), epochs=30).fit(Plain(), loader(data), ckpt_path="saved.ckpt")


def test_an_inductive_fit_releases_for_the_whole_graph_in_two_processes():
    def job():
        privacy, data = EdgePrivacy(8.0), GraphDataModule(make_graph(), inductive=True)
        make_trainer(privacy, **DDP).fit(NodeClassifier(8, 3), data)
        return privacy.predict(data.graph).probabilities.tolist(), privacy.result.steps

    first, second = on_two_ranks(job)
    assert first == second and (len(first[0]), first[1]) == (60, 1)


class NeverTrains(Callback):
    def on_train_batch_start(self, *args):
        raise AssertionError("The refusal came too late.")


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda: DifferentialPrivacy(2.0), "Keep one of the two"),
        (lambda: ShardedUnlearning("store"), "arch=class_sums"),
        (SmoothingCertificate, "Drop the certificate"),
        (DistilledCertificate, "Drop the certificate"),
    ],
)
def test_other_guarantees_are_refused_by_name(other, reason):
    with pytest.raises(GraphTrustError, match=reason):
        fit(Plain(), make_graph(), other(), EdgePrivacy(2.0), NeverTrains())


def test_edges_by_another_way_are_refused():
    data, trained, holding = make_graph(), Plain(), Plain()
    fit(trained, data)
    holding.edges = data.edge_index
    weighted, counted, narrowed = data.clone(), data.clone(), GraphDataModule(data)
    weighted.edge_weight = torch.rand(data.num_edges)
    counted.x = torch.cat([data.x[:, 1:], data.edge_index[0].bincount(minlength=60)[:, None]], dim=1)
    cases = (trained, data, "trained"), (holding, data, "of its own"), (Plain(), weighted, "edge_weight")
    for module, graph, reason in (*cases, (Plain(), counted, "degree")):
        with pytest.raises(GraphTrustError, match=reason):
            fit(module, graph, EdgePrivacy(2.0), NeverTrains())
    narrowed.graph_wide.append("keeping the largest component")
    with pytest.raises(GraphTrustError, match="largest component"):
        make_trainer(EdgePrivacy(2.0), NeverTrains()).fit(Plain(), narrowed)


def test_a_run_and_its_export_serve_the_one_release(graphtrust):
    graphtrust("fit -c callbacks/edge_privacy.yaml --data.num_nodes 300 --run_dir run")
    first, second = (graphtrust("predict --run_dir run").out for _ in range(2))
    graphtrust("audit --run_dir run --confidence 0.9999")
    assert first == second and "alike predictions" in Path("run/report.html").read_text(encoding="utf-8")
    report, data = json.loads(Path("run/report.json").read_bytes()), SyntheticDataModule(300).graph
    predicted = torch.tensor(pd.read_csv(io.StringIO(first)).filter(like="p_").to_numpy())
    assert report["test"]["accuracy"] == pytest.approx(
        (predicted.argmax(1) == data.y)[data.test_mask].float().mean().item()
    )
    assert report["privacy"]["epsilon"] == pytest.approx(4, abs=0.01)
    graphtrust("export --run_dir run --out model")
    assert b"local/edges" not in load_file("model/edge_privacy.state.safetensors")["values.json"].numpy().tobytes()
    assert json.loads(Path("model/guarantees.json").read_bytes())["graph"] is None
    load_exported("model", callbacks=[privacy := EdgePrivacy(4.0)])
    torch.testing.assert_close(privacy.predict(data).probabilities.double(), predicted, atol=1e-4, rtol=0)
    assert "Drop the certificate" in graphtrust("certify --run_dir run --smoothing.samples 10", status=1).err
