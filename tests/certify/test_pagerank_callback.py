"""PageRankCertificate and its three models, as a user meets them."""

import json
import pickle
import runpy
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import DDP, fit, make_trainer, on_two_ranks, weights
from pagerank_oracle import adjacency, admissible, margins_on, pagerank, worst_margins
from plain import Plain, loader, make_graph
from torch import nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.utils import add_self_loops, degree

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import (
    DifferentialPrivacy,
    PageRankCertificate,
    ShardedUnlearning,
    SmoothingCertificate,
)
from lightning_graphtrust.certify import collective_counts
from lightning_graphtrust.certify.collective.program import Attacker
from lightning_graphtrust.certify.pagerank import kernels
from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import GraphTrustWarning
from lightning_graphtrust.models.propagation import PageRankPropagation

pytestmark = pytest.mark.filterwarnings("ignore:The model gives every test node the same class")
ARCHITECTURES = ["ppnp", "label_propagation", "feature_propagation"]


def certificate(*arguments, **settings):
    return PageRankCertificate(*arguments, **{"baseline": False} | settings)


def small(seed=0):
    """Node 5 is isolated. Every node is tested."""
    edges = torch.tensor([[0, 1, 2, 3, 0, 1], [1, 2, 3, 4, 2, 4]])
    x = 3 * torch.randn(6, 8, generator=torch.Generator().manual_seed(seed))
    masks = {"train_mask": torch.tensor([1, 0, 0, 1, 1, 0]).bool(), "test_mask": torch.ones(6, dtype=torch.bool)}
    return Data(
        x, torch.cat([edges, edges.flip(0)], 1), y=torch.tensor([0, 1, 2, 1, 2, 0]), node_id=list("abcdef"), **masks
    )


def served(model, data, matrix=None):
    data = data if matrix is None else data.clone().update({"edge_index": torch.from_numpy(np.argwhere(matrix).T)})
    with torch.no_grad():
        return model.eval().graph_logits(from_data(data))


def unpropagated(model, data):
    return served(model, data, np.zeros((data.num_nodes,) * 2, bool)).numpy()


def matrix_of(pairs):
    return adjacency(np.array([["abcdef".index(end) for end in pair[:2]] for pair in pairs], int).reshape(-1, 2).T, 6)


class Own(Plain):
    def __init__(self, before=None, after=None, edges=None):
        super().__init__()
        self.first, self.second = nn.Linear(8, 3), PageRankPropagation(0.7)
        self.before, self.after, self.edges = before, after, edges

    def forward(self, x, edge_index):
        logits = self.first(self.before(x, edge_index) if self.before else x)
        scores = self.second(logits, self.edges(edge_index) if self.edges else edge_index)
        return self.after(scores, edge_index) if self.after else scores.log_softmax(1)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_models_are_exact_pagerank_and_learn(arch):
    data, model = make_graph(), NodeClassifier(arch=arch, damping=0.6, lr=0.05)
    callback = certificate(strength=8)
    (scores,) = fit(model, data, callback, epochs=15).test(model, loader(data), verbose=False)
    logits = unpropagated(model, data)
    assert served(model, data).numpy() == pytest.approx(
        pagerank(adjacency(data.edge_index, 60), 0.6) @ logits, abs=1e-5
    )
    served_right = served(model, data).argmax(1) == data.y
    answered = callback.result.rows().label >= 0  # A node that no label reaches is a tie, and abstains.
    assert callback.result.certified_accuracy[0] == (served_right[data.test_mask] & answered).double().mean()
    assert scores["test_accuracy"] > 0.9 and answered.sum() >= 11
    if arch == "label_propagation":
        assert (logits == (functional.one_hot(data.y) * data.train_mask[:, None]).numpy()).all()
    else:
        assert len(list(model.parameters())) == (4 if arch == "ppnp" else 2)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("threat", "budget"), [("remove", 2), ("add_remove", 1)])
def test_no_admissible_graph_turns_a_certified_node_and_every_other_has_an_attack(arch, threat, budget):
    verdicts = set()
    for seed in range(2):
        data, model = small(seed), NodeClassifier(8, 3, arch, damping=0.4)
        result = certificate(threat, local_budget=budget).certify(model, data)
        clean, rows = adjacency(data.edge_index, 6), result.rows()
        fragile = (clean if threat == "remove" else ~np.eye(6, dtype=bool)) & ~matrix_of(result.fixed_edges)
        assert len(result.fixed_edges) == 8 and result.no_flip_share == (~fragile.any(1)).mean()
        exact = [
            worst_margins(clean, admissible(clean, fragile, b), unpropagated(model, data), 0.4)
            for b in range(budget + 1)
        ]
        assert rows.details["worst_margin"].numpy() == pytest.approx(exact[-1], abs=1e-8)
        assert rows.radius["flips_per_node"].tolist() == ((np.array(exact) > 1e-9).sum(0) - 1).tolist()
        for row, node in enumerate(rows.ids):
            flips = result.worst_flips(node)
            verdicts.add(flips is None)
            assert (flips is not None) == (exact[-1][row] < -1e-9 and rows.label[row] >= 0)
            if flips:
                changed = matrix_of(flips)
                assert (changed <= fragile).all() and changed.sum(1).max() <= budget
                assert (matrix_of([flip for flip in flips if flip[2] == "remove"]) == (changed & clean)).all()
                assert served(model, data, clean ^ changed)[row].argmax() != rows.label[row]
    assert True in verdicts and (False in verdicts or threat == "remove")


def test_a_tie_abstains_and_a_margin_below_the_rounding_is_not_certified():
    result = certificate(local_budget=1).certify(NodeClassifier(8, 3, "label_propagation"), small())
    assert result.rows().label[5] == -1 and result.to_dict()["abstained"] == pytest.approx(1 / 6)
    model = NodeClassifier(8, 3, "feature_propagation")
    model.load_state_dict(
        {"net.layers.0.weight": torch.zeros(3, 8), "net.layers.0.bias": torch.tensor([1, 1 + 2e-7, 0])}
    )
    assert certificate(local_budget=1).certify(model, small()).certified_ratio == {0: 0, 1: 0}


def test_a_global_budget_certifies_more_but_nothing_that_an_attack_turns():
    gained = 0
    for seed in range(5):
        data, model = small(seed), NodeClassifier(8, 3, "feature_propagation", damping=0.85)
        local, limited = (
            certificate("add_remove", 6, total, local_budget=1).certify(model, data) for total in (None, 1)
        )
        clean = adjacency(data.edge_index, 6)
        graphs = admissible(clean, ~np.eye(6, dtype=bool) & ~matrix_of(limited.fixed_edges), 1)
        exact = worst_margins(clean, graphs[(graphs ^ clean).sum((1, 2)) <= 1], unpropagated(model, data))
        assert (limited.rows().details["worst_margin"].numpy() <= exact + 1e-12).all()
        assert all(len(flips) <= 1 for flips in limited.attacks().values()) and "and 1 in all" in limited.statement
        gained += limited.certified_ratio[1] - local.certified_ratio[1]
    assert gained > 0


def test_strength_sets_the_budgets_and_the_result_says_how_many_nodes_get_none():
    data, model, callback = make_graph(), NodeClassifier(8, 3, "ppnp"), certificate("add_remove", 7)
    result = callback.certify(model, data)
    none = (degree(data.edge_index[0], 60) <= 4).double().mean().item()
    assert 0 < none < 1 and result.no_flip_share == none and f"{none:.1%} of the nodes no flip" in result.statement
    lower = [certificate("add_remove", strength).certify(model, data).certified_ratio[strength] for strength in (5, 6)]
    assert [result.certified_ratio[5], result.certified_ratio[6]] == lower
    summary = json.loads(json.dumps(result.to_dict()))
    assert list(summary["certified_accuracy"]) == list("01234567") and summary["radius_unit"] == "attack_strength"
    assert PageRankCertificate(**summary["settings"]).certify(model, data).to_dict() == result.to_dict()
    assert pickle.loads(pickle.dumps(callback)).result.fixed_edges == result.fixed_edges
    with pytest.raises(GraphTrustError, match="not among the certified"):
        result.worst_flips("nobody")
    with pytest.warns(GraphTrustWarning, match="no flip anywhere"):
        certificate(strength=1).certify(model, small())
    nn.init.zeros_(model.net.layers[0].weight)
    assert callback.result.stale
    with pytest.warns(GraphTrustWarning, match="the same class"):
        callback.certify(model, data)


def test_a_fragile_set_is_read_from_a_list_a_table_or_a_file():
    data, model, pairs = small(), NodeClassifier(8, 3, "ppnp"), [("a", "b"), ("f", "c"), ("d", "a"), ("e", "b")]
    Path("fragile.csv").write_text("source;target\n" + "".join(f"{u};{v}\n" for u, v in pairs))
    clean, listed = adjacency(data.edge_index, 6), matrix_of(pairs)
    for both, fragile in ((True, listed | listed.T), (False, listed)):
        exact = worst_margins(clean, admissible(clean, fragile, 2), unpropagated(model, data))
        for given in (pairs, "fragile.csv", pd.DataFrame(pairs, columns=["u", "v"])):
            result = certificate(local_budget=2, fragile=given, both_directions=both).certify(model, data)
            assert result.rows().details["worst_margin"].numpy() == pytest.approx(exact, abs=1e-8)
            assert result.settings.get("fragile") == (str(Path(given).resolve()) if isinstance(given, str) else None)
    Path("fragile.csv").write_text("source,target\na,b\na,zed\n")
    for given, message in (
        ("fragile.csv", "'zed'"),
        ([("a", "zed")], "'zed'"),
        ("none.csv", "no file"),
        (["ab"], "pairs"),
    ):
        with pytest.raises(GraphTrustError, match=message):
            certificate(fragile=given).certify(model, data)


def test_a_foreign_module_that_ends_in_the_layer_is_trained_and_certified():
    data, model, callback = make_graph(), Own(), certificate(local_budget=1, robust_loss="rce")
    (scores,) = fit(model, data, callback, epochs=10).test(model, loader(data), verbose=False)
    assert callback.result.damping == 0.7 and callback.result.certified_accuracy[0] == pytest.approx(
        scores["test_accuracy"]
    )
    assert callback.result.certified_accuracy[1] > 0.8 and not model.second._forward_hooks


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NodeClassifier(8, 3, "appnp"), "arch=appnp is not one.*SmoothingCertificate"),
        (Plain, "Plain is not one.*SmoothingCertificate"),
        (lambda: Own(before=GCNConv(8, 8)), "depend on the edges"),
        (lambda: Own(before=lambda x, e: x + 1e-3 * degree(e[0], 60)[:, None]), "depend on the edges"),
        (lambda: Own(after=lambda z, e: z + torch.tensor([1e-3, 0, 0])), "after the propagation"),
        (lambda: Own(edges=lambda e: add_self_loops(e, num_nodes=60)[0]), "changes the edges"),
    ],
)
def test_other_models_are_refused_before_training_and_after(make, message):
    with pytest.raises(GraphTrustError, match=message):
        fit(make(), make_graph(), certificate())
    with pytest.raises(GraphTrustError, match=message):
        certificate().certify(make(), make_graph())


@pytest.mark.parametrize(
    ("arch", "callbacks", "message"),
    [
        ("ppnp", lambda: [certificate(), ShardedUnlearning(num_shards=2)], "mean of softmaxes"),
        ("ppnp", lambda: [certificate(robust_loss="cem"), DifferentialPrivacy(8)], "cannot be private"),
        ("ppnp", lambda: [certificate(robust_loss="cem"), SmoothingCertificate()], "whole, unchanged graph"),
        ("label_propagation", lambda: [DifferentialPrivacy(8)], "label propagation"),
        ("label_propagation", lambda: [ShardedUnlearning(num_shards=2)], "label propagation"),
        ("label_propagation", lambda: [certificate(robust_loss="rce")], "nothing to train"),
    ],
)
def test_combinations_that_cannot_hold_are_refused_in_any_order(arch, callbacks, message):
    for order in (1, -1):
        with pytest.raises(GraphTrustError, match=message):
            fit(NodeClassifier(arch=arch), make_graph(), *callbacks()[::order])


def test_an_ensemble_and_sampled_training_are_refused():
    sharded = ShardedUnlearning(num_shards=2)
    fit(NodeClassifier(arch="ppnp"), make_graph(), sharded, epochs=1)
    with pytest.raises(GraphTrustError, match="mean of softmaxes"):
        certificate().certify(sharded.ensemble, make_graph())
    with pytest.raises(GraphTrustError, match="sampled neighbourhoods"):
        make_trainer().fit(NodeClassifier(arch="ppnp"), GraphDataModule(make_graph(), num_neighbors=[2]))


@pytest.mark.parametrize(
    "settings",
    [{"threat": "add"}, {"strength": 0}, {"global_budget": -1}, {"local_budget": 1.5}, {"robust_loss": "mse"},
     {"margin": -1}, {"fragile": [], "threat": "add_remove"}],
)  # fmt: skip
def test_bad_settings_are_named(settings):
    with pytest.raises(GraphTrustError, match=next(iter(settings))):
        PageRankCertificate(**settings)


@pytest.mark.filterwarnings("error:Private training will run one pass per subgraph")
@pytest.mark.parametrize(("arch", "splits"), [("ppnp", 3), ("feature_propagation", "singleton")])
def test_the_models_train_under_privacy_in_one_pass_and_are_certified(arch, splits):
    data, model, callback = make_graph(), NodeClassifier(8, 3, arch, 8), PageRankCertificate(strength=8)
    before, privacy = weights(model), DifferentialPrivacy(8, num_splits=splits)
    fit(model, data, privacy, callback).test(model, loader(data), verbose=False)
    assert privacy.result.steps == 3 and not torch.equal(weights(model), before)
    assert not callback.result.stale and "test nodes" in callback.result.baseline["statement"]


@pytest.mark.parametrize("loss", ["rce", "cem"])
def test_a_robust_step_follows_the_gradient_of_the_enumerated_loss(loss):
    data = small()
    model = NodeClassifier(8, 3, "feature_propagation", lr=1.0, optimizer="sgd", weight_decay=0.0)
    layer, clean = model.net.layers[0], adjacency(data.edge_index, 6)
    callback = certificate(
        local_budget=1, robust_loss=loss, margin=2.0, fixed=[(u, v) for u, v in ("ab", "bc", "cd", "de", "ed")]
    )
    graphs = admissible(clean, clean & ~matrix_of(["ab", "bc", "cd", "de", "ed"]), 1)
    logits, y, train = layer(data.x).double(), data.y, data.train_mask
    worst = margins_on(graphs, logits.detach(), y.numpy()).argmin(0)
    rows = torch.from_numpy(pagerank(graphs)[worst, np.arange(6)[:, None]])  # [node, rival, node]
    margins = (rows * (logits.T[y][:, None] - logits.T[None])).sum(2)[train]
    if loss == "rce":
        expected = functional.cross_entropy(-margins, y[train])
    else:
        plain = functional.cross_entropy((torch.from_numpy(pagerank(clean)) @ logits)[train], y[train])
        expected = plain + ((2 - margins).relu() * (1 - functional.one_hot(y[train], 3))).sum(1).mean()
    after = layer.weight.detach() - torch.autograd.grad(expected, layer.weight)[0]
    fit(model, data, callback, epochs=1)
    assert torch.allclose(layer.weight, after, atol=1e-4)


def test_two_ranks_share_class_pairs_and_budgets_and_agree_with_one(monkeypatch):
    data, calls = make_graph(), []
    for owner, name in ((LocalSolver, "maximise"), (Attacker, "most_turned")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, name=name, f=original: calls.append(name) or f(*a))

    def work(**settings):
        calls.clear()
        torch.manual_seed(0)
        model, callback = (
            NodeClassifier(8, 3, "ppnp", 8, dropout=0.0),
            certificate("add_remove", 1, robust_loss="cem", local_budget=1),
        )
        fit(model, data, callback, epochs=2, **settings).test(model, loader(data), verbose=False)
        grid = torch.arange(3) <= torch.arange(60)[:, None] % 3
        counts = collective_counts(
            grid,
            data.edge_index,
            kinds=["edge_deletions"],
            budgets=[[1], [2], [3], [4]],
            hops=1,
            num_nodes=60,
            ranks=Ranks.current(),
        )
        shares = calls.count("maximise"), calls.count("most_turned")
        limited = certificate(global_budget=1, local_budget=2)
        make_trainer(limited, **settings).test(
            NodeClassifier(8, 3, "label_propagation", damping=0.95), loader(small()), verbose=False
        )
        margins = torch.cat([each.result.rows().details["worst_margin"] for each in (callback, limited)])
        return weights(model), margins, counts.certified, shares

    alone, ranks = work(), on_two_ranks(lambda: work(**DDP))
    for trained, margins, counts, shares in ranks:
        assert torch.allclose(trained, alone[0], atol=1e-6) and torch.allclose(margins, alone[1], atol=1e-6)
        assert counts == alone[2] and shares == (alone[3][0] // 2, 2)


@pytest.mark.cuda
def test_training_certifying_and_attacking_on_cuda():
    data, model, callback = (
        make_graph(),
        NodeClassifier(8, 3, "ppnp"),
        PageRankCertificate(strength=8, robust_loss="cem"),
    )
    fit(model, data, callback, accelerator="cuda", devices=1).test(model, loader(data), verbose=False)
    on_device = callback.result.rows().details["worst_margin"]
    assert torch.allclose(on_device, callback.certify(model.cpu(), data).rows().details["worst_margin"], atol=1e-5)
    attacked = callback.attack(model.cuda(), data, [8])
    assert attacked.attack["accuracy"]["8"] >= attacked.certified_accuracy[8]


def test_without_fixed_edges_any_may_go():
    data, model = small(), NodeClassifier(8, 3, "feature_propagation")
    result = certificate(local_budget=1, fixed=[]).certify(model, data)
    clean, logits = adjacency(data.edge_index, 6), model.net.layers[0](data.x).detach()
    expected = worst_margins(clean, admissible(clean, clean, 1), logits)
    assert result.fixed_edges == [] and np.allclose(result.rows().details["worst_margin"], expected)


def test_a_second_adjacency_is_refused():
    """Logits computed from it would ignore our probes of edge_index, but not an attacker."""
    data = make_graph()
    data.two_hop_index = data.edge_index.clone()
    with pytest.raises(GraphTrustError, match="second copy"):
        certificate().certify(NodeClassifier(8, 3, "ppnp"), data)


def test_mixed_precision_is_refused_unless_the_model_ignores_it():
    stock, data, callback = NodeClassifier(8, 3, "ppnp"), make_graph(), certificate(strength=8)
    trainer = make_trainer(callback, precision="bf16-mixed")
    trainer.test(stock, loader(data), verbose=False)
    [served] = trainer.predict(stock, loader(data))
    torch.testing.assert_close(served.probabilities[data.test_mask], callback.result.rows().shares)
    with pytest.raises(GraphTrustError, match="bf16-mixed"):
        trainer.test(NodeClassifier(8, 3, net=stock.net), loader(data), verbose=False)


def test_rce_against_added_edges_does_not_collapse_to_one_class():
    data, model, callback = (
        make_graph(),
        NodeClassifier(8, 3, "ppnp", 8, lr=0.05),
        certificate("add_remove", local_budget=3, robust_loss="rce"),
    )
    fit(model, data, callback, epochs=30)
    assert callback.certify(model, data).certified_accuracy[0] > 0.8


def test_the_kernels_load_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    sweep = runpy.run_path(kernels.__file__)["sweep"]
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(sweep.py_func)
    value = np.zeros(1)
    sweep(np.array([0, 1]), np.array([0]), np.ones(1), 0.5, value, 60)
    assert value == pytest.approx(2)
