"""Class sums against brute force: the sensitivity, the noise, and what a deletion leaves."""

import json
import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import DDP, fit, make_trainer, on_two_ranks
from plain import loader, make_graph
from safetensors.torch import load_file
from scipy import optimize, stats

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.data import GraphDataModule, TableDataModule
from lightning_graphtrust.models import load_exported
from lightning_graphtrust.privacy.class_sums.sums import ClassSums

PRESETS = ["none", "alike", "apart"]
SMALL = "--data.num_nodes 300 --model.arch class_sums --privacy.epsilon 4"


def model(neighbours, features=8):
    return NodeClassifier(features, 3, "class_sums", neighbours=neighbours)


def sums_of(module):
    [sums] = [tensor for name, tensor in module.state_dict().items() if name.endswith(".sums")]
    return sums.double() / 2**30


def with_hubs(seed, n=14):
    """Node 0 trains and node 13 does not, and both are linked to all. Features have wild scales."""
    data = make_graph(n, seed=seed)
    spokes = torch.cat([torch.stack([torch.full((n,), hub), torch.arange(n)]) for hub in (0, n - 1)], dim=1)
    data.edge_index = torch.cat([data.edge_index, spokes, spokes.flip(0), spokes], dim=1)
    data.x = data.x * torch.randn(n, 8) * 10.0 ** torch.randint(-30, 30, (n, 1))
    return data


def without(data, *rows):
    return data.subgraph(~torch.isin(torch.arange(data.num_nodes), torch.tensor(rows)))


def forgetting(neighbours, data, store="store", **settings):
    privacy, unlearning = DifferentialPrivacy(**settings or {"epsilon": 2.0}), ShardedUnlearning(store)
    fit(model(neighbours, data.x.size(1)), data, privacy, unlearning)
    return privacy, unlearning


def exact_epsilon(sigma, delta=1e-5):
    def excess(epsilon):
        shift = epsilon * sigma
        return stats.norm.cdf(0.5 / sigma - shift) - math.exp(epsilon) * stats.norm.cdf(-0.5 / sigma - shift) - delta

    return optimize.brentq(excess, 0, 50)


@pytest.mark.parametrize("reserve", [False, True])
@pytest.mark.parametrize("neighbours", PRESETS)
def test_removing_any_training_node_moves_the_sums_by_at_most_one(neighbours, reserve):
    def release(data):
        graph = from_data(data).with_ids()
        sums = ClassSums.empty(graph, 3, neighbours, reserve).released(graph, 0.0)
        return sums.sums / 2**30, vars(sums.basis) if sums.basis else {}

    for seed in range(2):
        data = with_hubs(seed)
        data.node_id = None if seed else data.node_id  # Row numbers move when a node goes.
        whole, basis = release(data)
        for row in data.train_mask.nonzero().view(-1).tolist():
            sums, other = release(without(data, row))
            assert 0.9999 < np.linalg.norm(whole - sums) <= 1
            assert all(np.array_equal(basis[name], other[name]) for name in basis)


@pytest.mark.parametrize("neighbours", PRESETS)
def test_training_nodes_reach_the_weights_and_predictions_only_through_the_sums(neighbours, no_noise):
    def outcome(data):
        module = model(neighbours)
        trainer = fit(module, data, DifferentialPrivacy(epsilon=2.0), validate=True)
        return module.state_dict(), trainer.predict(module, loader(data))[0].probabilities

    data = make_graph()
    data.y[0] = -1  # It has no term, yet it is protected like any training node.
    hostile = data.clone()
    hostile.x[0] = 1e6
    spokes = torch.stack([torch.zeros(60, dtype=torch.long), torch.arange(60)])
    hostile.edge_index = torch.cat([data.edge_index, spokes, spokes.flip(0)], dim=1)
    torch.testing.assert_close(outcome(hostile), outcome(data), atol=0, rtol=0)


def test_the_measured_noise_gives_the_claimed_epsilon():
    data, noisy, plain, privacy = (
        make_graph(features=5000),
        model("none", 5000),
        model("none", 5000),
        DifferentialPrivacy(2.0),
    )
    fit(noisy, data, privacy), fit(plain, data)
    assert privacy.result.epsilon == pytest.approx(2, abs=0.01) and privacy.result.steps == 1
    assert exact_epsilon((sums_of(noisy) - sums_of(plain)).std().item()) == pytest.approx(2, rel=0.04)


def test_the_audit_passes_and_fails_without_noise(request):
    privacy = DifferentialPrivacy(epsilon=2.0)
    fit(model("alike"), make_graph(), privacy)
    assert privacy.audit(confidence=0.9999).passed
    request.getfixturevalue("no_noise")
    assert not privacy.audit().passed


@pytest.mark.parametrize("neighbours", PRESETS)
def test_it_learns_and_is_scored_beside_the_unprotected_labels(neighbours):
    data, module, privacy = make_graph(600), model(neighbours), DifferentialPrivacy(epsilon=8.0)
    [scores] = fit(module, data, privacy).test(module, loader(data), verbose=False)
    assert scores["test_accuracy"] == privacy.test_scores["accuracy_without_training_nodes"] > 0.85
    assert privacy.test_scores["accuracy_from_unprotected_labels_alone"] > 0.8
    assert ("outside training are not protected" in privacy.result.statement) == (neighbours != "none")


def test_by_default_nothing_of_the_other_nodes_is_in_the_weights(no_noise):
    data, other, first, second = make_graph(), make_graph(), model("none"), model("none")
    other.x[~other.train_mask], other.y[~other.train_mask], other.edge_index = 7.0, 0, other.edge_index[:, :9]
    fit(first, data, DifferentialPrivacy(epsilon=2.0)), fit(second, other, DifferentialPrivacy(epsilon=2.0))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


def test_numbered_neighbours_keep_their_columns_when_another_node_comes_or_goes():
    data = make_graph()
    data.x[40:44] = data.x[40]  # Twins, whom only their ids tell apart.
    sums = ClassSums.empty(from_data(data), 3, "apart")
    linked = set(data.edge_index[1, data.edge_index[0] == 36].tolist()) | {36}
    kept = [row for row in range(36) if row not in linked]
    columns = slice(16, 16 + 8 + 24)  # After the topics and the node's own features: its neighbours'.
    whole, fewer = (sums.rows(from_data(each))[kept][:, columns].toarray() for each in (data, without(data, 36)))
    assert (whole[:, 8:] != 0).any(0).sum() > 8 and np.array_equal(whole != 0, fewer != 0)


@pytest.mark.parametrize("source", ["list", "table"])
def test_the_export_does_not_show_where_the_training_rows_were(source):
    def columns(data):
        if source == "list":
            graph = data.update({"node_id": list(range(data.num_nodes))})
        else:
            split = np.where(data.train_mask, "train", "test")
            nodes = pd.DataFrame(data.x.numpy()).add_prefix("x").assign(label=data.y.numpy(), split=split)
            nodes.to_csv("nodes.csv", index=False)
            pd.DataFrame(data.edge_index.T.numpy(), columns=["source", "target"]).to_csv("edges.csv", index=False)
            graph = TableDataModule("nodes.csv", "edges.csv", split_column="split", number_rows_from=0).graph
        return ClassSums.empty(from_data(graph), 3, "apart").basis.neighbours

    assert np.array_equal(columns(make_graph()), columns(without(make_graph(), 0)))


def test_two_processes_share_one_release():
    def job():
        module, privacy = model("alike"), DifferentialPrivacy(epsilon=2.0)
        make_trainer(privacy, **DDP).fit(module, GraphDataModule(make_graph()))
        return sums_of(module).tolist(), privacy.result.steps

    first, second = on_two_ranks(job)
    assert first == second and first[1] == 1


def test_what_would_break_the_guarantee_is_refused():
    with pytest.raises(GraphTrustError, match="Leave sample_rate at 1"):
        fit(model("none"), make_graph(), DifferentialPrivacy(epsilon=2.0, sample_rate=0.1))
    with pytest.raises(GraphTrustError, match="inductive=False"):
        make_trainer(DifferentialPrivacy(2.0)).fit(model("alike"), GraphDataModule(make_graph(), inductive=True))
    with pytest.raises(GraphTrustError, match="arch=ridge"):
        fit(model("none"), make_graph(), ShardedUnlearning("store"))
    privacy = DifferentialPrivacy(epsilon=2.0)
    fit(model("none"), make_graph(), privacy)
    with pytest.raises(GraphTrustError, match="privacy budget"):
        fit(model("none"), make_graph(), privacy)


@pytest.mark.parametrize("neighbours", PRESETS)
def test_without_noise_a_deletion_equals_a_fresh_fit_bit_for_bit(neighbours, no_noise):
    data = with_hubs(0, n=40)
    _, unlearning = forgetting(neighbours, data)
    unlearning.forget(nodes=[100, 105]), unlearning.forget(nodes=[111])
    _, fresh = forgetting(neighbours, without(data, 0, 5, 11), "fresh")
    assert torch.equal(sums_of(unlearning.ensemble), sums_of(fresh.ensemble))
    assert unlearning.verify().receipts == 2


def test_each_deletion_adds_the_noise_of_one_release_and_leaves_epsilon_as_it_is():
    data = make_graph(features=5000)
    privacy, unlearning = forgetting("none", data)
    before, versions = privacy.result.epsilon, [sums_of(unlearning.ensemble)]
    for node in (100, 101):
        receipt = unlearning.forget(nodes=[node])
        versions.append(sums_of(unlearning.ensemble))
    first, second = (after - earlier for earlier, after in pairwise(versions))
    sigma = second.std().item()
    assert abs(torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1]) < 0.05
    assert (
        privacy.result.epsilon == before == receipt.details["epsilon"] == pytest.approx(exact_epsilon(sigma), rel=0.04)
    )
    assert receipt.details["epsilon_of_removed_nodes"] == pytest.approx(exact_epsilon(sigma / 2**0.5), rel=0.04)
    assert "2.9" in receipt.statement and not receipt.shards_dropped


def test_a_term_leaves_whole_and_only_once(no_noise):
    data = with_hubs(0, n=40)
    _, unlearning = forgetting("alike", data)
    data.y[[1, 2]] = -1
    _, fresh = forgetting("alike", data, "fresh")
    assert unlearning.forget(edges=[(100, 103)]).guarantee == "sums unchanged"  # Between training nodes.
    unlearning.forget(edges=[(101, 139)], features=[102])
    assert torch.equal(sums_of(unlearning.ensemble), sums_of(fresh.ensemble))
    unlearning.forget(nodes=[101, 102])
    assert torch.equal(sums_of(unlearning.ensemble), sums_of(fresh.ensemble))


def test_forgetting_a_node_outside_training_is_free_by_default():
    _, unlearning = forgetting("none", make_graph())
    before = sums_of(unlearning.ensemble)
    assert unlearning.forget(nodes=[159]).guarantee == "sums unchanged"
    assert torch.equal(sums_of(unlearning.ensemble), before)


@pytest.mark.parametrize("request_", [{"nodes": [139]}, {"features": [139]}, {"edges": [(138, 139)]}])
def test_a_neighbour_that_is_forgotten_leaves_no_trace_and_costs_no_epsilon(request_, no_noise):
    data, other = with_hubs(0, n=40), with_hubs(0, n=40)
    other.x = torch.where(data.train_mask[:, None], data.x, torch.rand(40, 8))
    (privacy, first), (_, second) = forgetting("apart", data), forgetting("apart", other, "other")
    before = privacy.result.epsilon
    with pytest.warns(GraphTrustWarning, match="own features alone"):
        receipt, _ = first.forget(**request_), second.forget(**request_)
    torch.testing.assert_close(first.ensemble.state_dict(), second.ensemble.state_dict(), atol=0, rtol=0)
    assert privacy.result.epsilon == before and "own features alone" in receipt.statement
    first.forget(nodes=[100])
    _, fresh = forgetting("none", without(data, 0), "fresh")
    torch.testing.assert_close(2 * sums_of(first.ensemble), sums_of(fresh.ensemble), atol=1e-6, rtol=0)


def test_new_nodes_are_free_and_a_correction_is_charged_or_refused(no_noise):
    data = make_graph()
    privacy, unlearning = forgetting("none", without(data, 3, 4), epsilon=2.0, max_epsilon=4.0)
    unlearning.update(data.subgraph(torch.tensor([3, 4])))
    assert privacy.result.epsilon == pytest.approx(2, abs=0.01)
    data.x[7] += 1
    unlearning.update(data.subgraph(torch.tensor([7])))
    assert torch.equal(sums_of(unlearning.ensemble), sums_of(forgetting("none", data, "fresh")[1].ensemble))
    assert privacy.result.epsilon == pytest.approx(exact_epsilon(1.994 / 3**0.5), abs=0.01)
    data.x[7] += 1
    with pytest.raises(GraphTrustError, match="past its cap"):
        unlearning.update(data.subgraph(torch.tensor([7])))
    assert unlearning.verify().receipts == 2


def test_a_correction_has_the_noise_of_the_two_releases_that_it_is_charged():
    data = make_graph(features=5000)
    _, unlearning = forgetting("none", data, noise_multiplier=3.0)
    before, data.y[0] = sums_of(unlearning.ensemble), 1
    unlearning.update(data.subgraph(torch.tensor([0])))
    assert (sums_of(unlearning.ensemble) - before).std().item() == pytest.approx(3 * 2**0.5, rel=0.03)


def test_an_update_does_not_end_the_use_of_neighbours():
    data = make_graph()
    _, unlearning = forgetting("alike", data)
    data.x[59] += 1
    with pytest.raises(GraphTrustError, match="corrects a node outside training"):
        unlearning.update(data.subgraph(torch.tensor([59])))


@pytest.mark.parametrize("flags", ["", "--model.neighbours alike --unlearning.seed 0 --smoothing.samples 20"])
def test_a_run_is_audited_exported_and_served(graphtrust, flags):
    assert "unprotected validation labels alone" in graphtrust(f"fit {SMALL} {flags} --run_dir run").out
    if flags:
        graphtrust("forget --run_dir run --nodes 7 8 9 --dry_run")
        graphtrust("verify --run_dir run")
    graphtrust("audit --run_dir run --confidence 0.9999")
    assert json.loads(Path("run/report.json").read_bytes())["audit"]["privacy"]["canary_auc"] > 0.6
    graphtrust("predict --run_dir run --out predicted.csv")
    graphtrust("export --run_dir run --out model")
    names = {name.rpartition(".")[2] for name in load_file("model/model.safetensors")}
    assert ("topics" in names) if flags else names == {"sums", "settings", "unused"}
    assert json.loads(Path("model/guarantees.json").read_bytes())["privacy"]["mechanism"] == "class_sums"
    features = json.loads(Path("model/schema.json").read_bytes())["num_features"]
    assert load_exported("model")(torch.rand(3, features), torch.tensor([[0], [1]])).std() > 0
