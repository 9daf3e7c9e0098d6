"""The collective certificate through SmoothingCertificate: against every attack, and where locality fails."""

import numpy as np
import pytest
import torch
from helpers import DDP, fit, make_trainer, on_two_ranks
from noise_oracle import all_inputs, transitions
from plain import Plain, loader, make_graph
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import scatter, to_undirected

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.errors import GraphTrustWarning

PAIRS = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7, 8]])
BITS = torch.tensor([1, 1, 0, 1, 1, 0, 1, 1, 1])
BUDGETS = [0, 1, 2, 3, 5]
NOISE = {"edges": {"edge_noise": (0, 0.5)}, "features": {"edge_noise": (0, 0), "feature_noise": (0.1, 0.5)}}


def certificate(**settings):
    defaults = {"samples": 100, "seed": 0, "collective": True, "collective_budgets": BUDGETS, "baseline": False}
    return SmoothingCertificate(**defaults | settings)


def collective(module, data, **settings):
    return certificate(**settings).certify(module, data).collective


def everyone(x, pairs):
    edge_index = to_undirected(pairs, num_nodes=len(x))
    return Data(x, edge_index, y=torch.zeros(len(x)).long(), test_mask=torch.ones(len(x)).bool())


def chain(n=40):
    return everyone((torch.rand(n, 8) < 0.5).float(), torch.stack([torch.arange(n - 1), torch.arange(1, n)]))


def within_limits(deleted, noised, limits):
    """Whether the changes, a mask over edges or over nodes, keep to the attacker's limits."""
    ends = PAIRS[:, deleted] if noised == "edges" else torch.arange(9)[deleted][None]
    if "collective_local_budget" in limits:
        return ends.flatten().bincount(minlength=1).max() <= 1
    return not limits or any((ends == node).any(0).all() for node in range(9))


@pytest.mark.parametrize("noised", NOISE)
@pytest.mark.parametrize(("arch", "layers"), [("gcn", 1), ("sage", 2), ("gin", 1)])
def test_no_attack_leaves_fewer_votes_standing_than_are_certified(noised, arch, layers):
    clean, features = (torch.ones(8).long() if noised == "edges" else BITS).numpy(), torch.randn(9, 1)
    noise = NOISE[noised].get("feature_noise", NOISE[noised]["edge_noise"])
    inputs, chances = all_inputs([transitions(*noise)] * len(clean))

    def graph(values):
        values = torch.tensor(values)
        if noised == "edges":
            return everyone(features, PAIRS[:, values.bool()])
        return everyone(values[:, None].float(), PAIRS)

    module, every = NodeClassifier(1, 2, arch, 8, num_layers=layers).eval(), Batch.from_data_list([*map(graph, inputs)])
    logits = module(every.x, every.edge_index).detach().view(len(inputs), 9, 2)
    lead = logits[..., 1] - logits[..., 0]
    levels = lead.unique()  # The boundary goes amid the scores, or no attack would do anything.
    middle = levels[(levels < lead.mean()).sum() - 1 :][:2].mean()
    [last for name, last in module.named_parameters() if name.endswith("bias")][-1].data[0] += middle
    votes = chances @ (lead > middle).double().numpy() > 0.5
    standing, cost = (votes == votes[(inputs == clean).all(1)]).sum(1), (inputs != clean).sum(1)

    found = []
    for limits in ({}, {"collective_local_budget": 1}, {"collective_attackers": 1}):
        allowed = [(row <= clean).all() and bool(within_limits(row != clean, noised, limits)) for row in inputs]
        truth = [standing[np.array(allowed) & (cost <= budget)].min() for budget in BUDGETS]
        linear, whole = (
            collective(module, graph(clean), **NOISE[noised], **limits, samples=1000, collective_exact=exact)
            for exact in (False, True)
        )
        counts = np.rint(9 * np.array([linear["naive_ratio"], linear["certified_ratio"], whole["certified_ratio"]]))
        assert (np.diff([*counts, truth], axis=0) >= 0).all() and truth[-1] < 9
        assert (linear["method"], whole["method"]) == ("lp", "milp")
        found.append(counts[2])
    assert (np.array(found) >= found[0]).all()
    assert layers > 1 or (np.array(found) > counts[0]).any()  # Two hops span much of this graph.


def test_a_gcn_sees_the_edges_of_its_outermost_neighbours():
    """One deletion at the hub changes its degree, and turns all three leaves. The reference would certify two."""
    module = GCNConv(1, 2, bias=False)
    module.lin.weight.data = torch.tensor([[0.0], [1.0]])
    x, star = torch.tensor([1, -0.67, -0.67, -0.67, 0])[:, None], torch.tensor([[0, 0, 0, 0], [1, 2, 3, 4]])
    data, smoothing = everyone(x, star), certificate(edge_noise=(0, 0.05), samples=500, collective_budgets=[0, 1])
    data.test_mask = x.view(-1) < 0
    result, attacked = smoothing.certify(module, data), smoothing.predict(module, everyone(x, star[:, :3]))
    assert result.votes.label.tolist() == [0, 0, 0] and attacked.label[1:4].tolist() == [1, 1, 1]
    assert result.collective["certified_ratio"] == [1, 0]


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"arch": "gcn", "num_layers": 3}, (3, 3)),
        ({"arch": "sage"}, (2, 1)),
        ({"arch": "gat"}, (2, 1)),
        ({"arch": "sage", "degree_features": True}, (2, 2)),
        ({"arch": "appnp"}, (10, 10)),
        ({"arch": "mlp"}, (0, -1)),
    ],
)
def test_the_field_follows_from_the_layers(settings, field):
    found = collective(NodeClassifier(8, 2, hidden_channels=8, **settings), chain())
    assert tuple(found["receptive_field"].values()) == field


def test_the_layers_are_counted_on_a_graph_too_large_for_message_passing(monkeypatch):
    monkeypatch.setattr("lightning_graphtrust.models.layerwise.MAX_MESSAGE_VALUES", 1000)
    assert collective(NodeClassifier(8, 2, hidden_channels=8), chain(80))["receptive_field"]["hops"] == 2


class ByHand(nn.Module):
    """A GCN layer, and then a step that no layer shows."""

    def __init__(self, step):
        super().__init__()
        self.conv, self.step = GCNConv(8, 2), step

    def forward(self, x, edge_index):
        return self.step(self.conv(x, edge_index), edge_index)


def another_hop(h, edge_index):
    return h + scatter(h[edge_index[0]], edge_index[1], dim_size=len(h))


@pytest.mark.parametrize("noised", NOISE)
@pytest.mark.parametrize("isolated", [0, 3000])
def test_a_hidden_hop_is_noticed_and_can_be_declared(noised, isolated):
    data, module = chain(8), ByHand(another_hop)
    data = everyone(torch.cat([data.x, torch.ones(isolated, 8)]), data.edge_index)
    with pytest.warns(GraphTrustWarning, match="collective_hops"):
        found = collective(module, data, **NOISE[noised])
    assert found["method"] == "naive" and found["certified_ratio"] == found["naive_ratio"]
    assert collective(module, data, **NOISE[noised], collective_hops=2)["method"] == "lp"


@pytest.mark.parametrize(
    ("make", "settings", "reason"),
    [
        (lambda: ByHand(lambda h, _: h - 1e-3 * h.mean(0)), {}, "outside the field"),
        (lambda: ByHand(lambda h, _: h - 1e-3 * h.mean(0)), NOISE["features"], "outside the field"),
        (Plain, {"collective_hops": 1}, "outside the field"),
        (Plain, {"edge_noise": (0.01, 0.6)}, "added edges"),
        (Plain, {"collective_kinds": ["edge_additions"]}, "added edges"),
        (lambda: NodeClassifier(8, 2, "ppnp"), {}, "whole graph"),
    ],
)
def test_without_locality_the_count_is_the_naive_one(make, settings, reason):
    with pytest.warns(GraphTrustWarning, match=reason):
        found = collective(make(), chain(), **settings)
    assert found["certified_ratio"] == found["naive_ratio"] and reason in found["statement"]
    assert (found["method"], found["receptive_field"]) == ("naive", None)


def test_similarity_weights_are_local_only_while_frozen():
    data, shards = make_graph(), ShardedUnlearning(num_shards=2, aggregate="similarity")
    fit(Plain(), data, shards)
    with pytest.warns(GraphTrustWarning, match="weighs its shards"):
        assert collective(shards.ensemble, data, samples=30, pre_samples=5)["method"] == "naive"
    with shards.ensemble.frozen(data):
        assert collective(shards.ensemble, data, samples=30, pre_samples=5)["receptive_field"]["hops"] == 2


def test_several_kinds_share_one_attack():
    module, data = Plain(), make_graph()
    fit(module, data, epochs=10)
    noise = {"edge_noise": (0, 0.5), "feature_noise": (0.1, 0.5), "samples": 300}
    alone = collective(module, data, **noise)
    both = collective(module, data, **noise, collective_kinds=["edge_deletions", "feature_additions"])
    assert both["unit"] == "edge_deletions_and_feature_additions" and both["method"] == "lp"
    gaps = np.subtract(alone["certified_ratio"], both["certified_ratio"])
    assert gaps.min() == 0 < gaps.max()


@pytest.mark.filterwarnings("ignore:The collective certificate falls back")
def test_two_ranks_agree_with_one_also_when_the_fields_are_too_large(monkeypatch):
    module, data = Plain(), make_graph()

    def work(**settings):
        found = []
        for most in (10**6, 10):
            monkeypatch.setattr("lightning_graphtrust.certify.collective.fields._MAX_ENTRIES", most)
            smoothing = certificate(seed=0)
            make_trainer(smoothing, **settings).test(module, loader(data), verbose=False)
            found.append(smoothing.result.collective)
        return found

    alone = work()
    assert [each["method"] for each in alone] == ["lp", "naive"] and on_two_ranks(lambda: work(**DDP)) == [alone] * 2


@pytest.mark.parametrize(
    "settings",
    [
        {"collective_budgets": []},
        {"collective_budgets": [-1]},
        {"collective_kinds": ["edges"]},
        {"collective_kinds": ["feature_deletions"]},
        {"collective_attackers": -1},
        {"collective_local_budget": 1.5},
        {"collective_time_limit": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(GraphTrustError):
        certificate(**settings)
