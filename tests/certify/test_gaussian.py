"""Gaussian smoothing against the closed form for a linear model."""

import json
from pathlib import Path

import pytest
import torch
from helpers import fit
from plain import Plain, make_graph
from scipy import stats
from torch import nn
from torch_geometric.data import Data

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning, SmoothingCertificate

WEIGHT = torch.tensor([1.0, -2.0, 0.5])


class Summing(nn.Module):
    """Linear in the features of a node and its neighbours, so that its vote is the model itself."""

    def forward(self, x, edge_index):
        score = x.index_add(0, edge_index[1], x[edge_index[0]]) @ WEIGHT
        return torch.stack([-score, score], 1)


def ring(n=24):
    edges = torch.stack([torch.arange(n), torch.arange(n).roll(1)])[:, : n // 2]
    x = 0.6 * torch.randn(n, 3)
    return Data(x, edges, y=Summing()(x, edges).argmax(1), test_mask=torch.ones(n, dtype=torch.bool))


@pytest.mark.parametrize(("sigma", "multi_class"), [(0.7, False), (0.7, True), ([1.0, 0.4, 0.0], False)])
def test_the_radius_approaches_the_distance_to_the_border_from_below(sigma, multi_class):
    data, samples = ring(), 40_000
    certificate = SmoothingCertificate(
        feature_sigma=sigma, samples=samples, alpha=1e-4, multi_class=multi_class, seed=0
    )
    result = certificate.certify(Summing(), data)
    scale, readers = (
        torch.tensor(sigma if isinstance(sigma, list) else 1.0),
        1 + data.edge_index[1].bincount(minlength=24),
    )
    distance = Summing()(data.x, data.edge_index)[:, 1].abs() / (WEIGHT * scale).norm() / readers.sqrt()
    deviations = distance / (1 if isinstance(sigma, list) else sigma)
    radius, rows = result.rows().radius[result.radius_unit], result.rows()
    assert rows.shares.amax(1).numpy() == pytest.approx(stats.norm.cdf(deviations), abs=0.01)
    near = (deviations > 0.1) & (deviations < 2)
    assert (radius <= distance).all() and near.sum() > 10 and ((distance - radius)[near] < 0.1).all()
    assert torch.equal(rows.label[near], data.y[near]) and torch.equal(rows.label < 0, radius < 0)
    assert result.radius_unit == ("feature_sigmas" if isinstance(sigma, list) else "feature_l2")
    assert result.withstands(**{result.radius_unit: 0.35}).tolist() == (radius >= 0.35).tolist()


def test_noise_that_rounding_would_swallow_is_rounded_with_the_features():
    """Next to 2^24 a float32 moves in steps of 2, and the model's border lies halfway through such a step."""
    data = Data(torch.full((1, 1), 2.0**24), torch.zeros(2, 0).long(), y=torch.zeros(1).long())
    result = SmoothingCertificate(
        feature_sigma=1.0,
        samples=4000,
        seed=0,
        logits_fn=lambda _, data: torch.cat([0.5 + 0 * data.x, data.x - 2**24], 1),
    ).certify(nn.Identity(), data)
    assert 0.9 < result.rows().radius["feature_l2"] <= 1


def test_the_fast_pass_and_batches_give_the_votes_of_the_plain_pass():
    data = make_graph().update({"x": torch.randn(60, 8)})
    for arch in ("sage", "linear"):
        module, settings = NodeClassifier(8, 3, arch, 8, lr=0.1), {"feature_sigma": 0.5, "samples": 70, "seed": 0}
        fit(module, data, epochs=30)
        ways = ({}, {"fast": False}, {"fast": False, "batch_size": 1})
        first, *others = (SmoothingCertificate((0, 0.3), **settings, **way).predict(module, data) for way in ways)
        assert all(torch.equal(first.shares, other.shares) for other in others) and (first.shares.amax(1) < 1).any()
        assert list(first.radius) == ["feature_l2", "edge_deletions", "edge_additions"]


def test_training_is_noisy_and_the_attack_keeps_its_length(monkeypatch):
    class Watching(Plain):
        def training_step(self, batch, batch_idx):
            noise.append(batch.x - data.x)
            return super().training_step(batch, batch_idx)

    data, noise, seen = make_graph(), [], []
    module, certificate = Watching(), SmoothingCertificate(feature_sigma=0.5, samples=300, radius=0.5, seed=0)
    fit(module, data, certificate, epochs=20)
    assert torch.stack(noise).std() == pytest.approx(0.5, abs=0.02) and not torch.equal(*noise[:2])
    section = certificate.certify(module, data).to_dict()
    assert section["requested"]["certified_accuracy"] == section["certified_accuracy"]["0.5"] > 0.5
    count = certificate.certifier._count
    monkeypatch.setattr(certificate.certifier, "_count", lambda *given: seen.append(given[1].x) or count(*given))
    attacked = certificate.attack(budgets=[0.5, 8]).attack["accuracy"]
    assert [float((x - data.x).norm()) for x in seen][:2] == pytest.approx([0, 0.5], abs=1e-3)
    assert (seen[2] - data.x).norm() <= 8.001
    assert section["certified_accuracy"]["0.5"] <= attacked["0.5"] and attacked["8.0"] < attacked["0"] - 0.3


def test_it_trains_in_private_shards():
    data, unlearning, certificate = (
        make_graph(),
        ShardedUnlearning(num_shards=2),
        SmoothingCertificate(feature_sigma=1, samples=40),
    )
    fit(Plain(), data, certificate, unlearning, DifferentialPrivacy(8.0, max_epsilon=9))
    assert certificate.certify(unlearning.ensemble, data).radius_unit == "feature_l2"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_sigma": 0}, "positive number"),
        ({"feature_sigma": [1.0, -1.0]}, "positive number"),
        ({"feature_sigma": [1.0, 1.0]}, "each of the 8 columns"),
        ({"feature_sigma": 1, "feature_noise": (0, 0.5)}, "Set one of them"),
        ({"feature_sigma": 1, "collective": True}, "counts flips"),
        ({"feature_sigma": 1, "edge_noise": (0, 0.4), "radius": {"feature_l2": 1, "edge_deletions": 1}}, "alone"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(GraphTrustError, match=message):
        fit(Plain(), make_graph(), SmoothingCertificate(**settings))


def test_a_length_out_of_reach_names_the_samples_that_it_takes():
    with pytest.warns(GraphTrustWarning, match=r"100 samples cannot certify .* at least 201 samples"):
        SmoothingCertificate(feature_sigma=0.5, samples=100, radius=1.0).certify(Plain(), make_graph())


def test_the_command_line_reports_and_serves_lengths(graphtrust):
    flags = "--data.num_nodes 100 --trainer.max_epochs 10 -c callbacks/gaussian.yaml --smoothing.samples 60"
    assert "L2 norm 0.25" in graphtrust(f"fit {flags} --run_dir a").out
    graphtrust("certify --run_dir a --attack 0.25")
    section = json.loads(Path("a/report.json").read_text())["certificates"]["smoothing"]
    assert "units of `x`" in section["statement"] and "0.25" in section["attack"]["accuracy"]
    assert "radius_feature_l2" in graphtrust("predict --run_dir a").out
