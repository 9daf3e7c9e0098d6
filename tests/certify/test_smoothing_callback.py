import dataclasses
import json
import warnings

import pytest
import torch
from helpers import edge_set, fit, make_trainer, same_bits
from lightning.pytorch.loggers import CSVLogger
from plain import OneGraph, Plain, loader, make_graph
from torch_geometric import transforms
from torch_geometric.loader import DataLoader
from torchmetrics.classification import BinaryConfusionMatrix

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.data import GraphDataModule


class Watching(Plain):
    def __init__(self):
        super().__init__()
        self.seen = []

    def training_step(self, batch, batch_idx):
        self.seen.append(edge_set(batch.edge_index))
        return super().training_step(batch, batch_idx)


def test_fit_test_and_predict_on_a_plain_module():
    data, module, smoothing = make_graph(), Plain(), SmoothingCertificate(samples=1000, seed=0)
    data.y[-1] = -1
    trainer = fit(module, data, smoothing, epochs=20)
    assert smoothing.result is None
    trainer.test(module, loader(data), verbose=False)
    result, votes = smoothing.result, trainer.predict(module, loader(data))[0]

    assert result.votes.ids == [str(node) for node in range(148, 159)]
    correct, radius = (votes.label == data.y)[48:59], votes.radius["edge_deletions"][48:59]
    assert result.certified_accuracy == {r: int((correct & (radius >= r)).sum()) / 11 for r in range(6)}
    assert result.certified_accuracy[1] > 0.5
    assert torch.equal(votes.label < 0, votes.radius["edge_deletions"] < 0)
    assert "majority vote of Plain" in result.statement
    assert "additions" not in result.statement  # This noise can certify none.
    assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.stale = True

    plain = make_trainer(SmoothingCertificate(plain=True)).predict(module, loader(data))[0]
    assert torch.equal(plain, module.eval()(data.x, data.edge_index))


def test_training_noise_is_fresh_seeded_and_undone():
    data, modules = make_graph(), []
    clean = edge_set(data.edge_index)
    for _ in range(2):
        torch.manual_seed(0)
        modules.append(Watching())
        make_trainer(SmoothingCertificate(), epochs=20).fit(
            modules[-1], torch.utils.data.DataLoader([data], batch_size=None, collate_fn=lambda item: item)
        )
    seen = modules[0].seen
    assert all(edges < clean for edges in seen) and len(set(map(frozenset, seen))) == 20
    assert sum(map(len, seen)) / 20 / len(clean) == pytest.approx(0.6, abs=0.04)
    assert same_bits(*modules) and edge_set(data.edge_index) == clean


def test_training_noise_stays_inside_each_graph_of_a_batch():
    module = Watching()
    make_trainer(SmoothingCertificate((0.3, 0.1)), epochs=1).fit(module, DataLoader([make_graph()] * 2, batch_size=2))
    assert len(module.seen[0]) > 1500 and all((u < 60) == (v < 60) for u, v in module.seen[0])


def test_a_certificate_goes_stale_when_the_weights_change():
    module, smoothing = Plain(), SmoothingCertificate(samples=50)
    assert not smoothing.certify(module, make_graph()).stale and not smoothing.result.stale
    fit(module, make_graph(), epochs=1)
    assert smoothing.result.stale


def test_too_few_samples_give_a_warning():
    with pytest.warns(GraphTrustWarning, match="5 samples cannot certify"):
        assert SmoothingCertificate(samples=5).certify(Plain(), make_graph()).certified_ratio == {0: 0, 1: 0}


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda d: {"edge_index": d.edge_index.repeat(1, 2)}, {}, "more than once"),
        (lambda d: {"edge_index": d.edge_index[:, 1:]}, {}, "one direction only"),
        (lambda d: {"x": d.x / 2}, {"feature_noise": (0, 0.5)}, "0 or 1"),
        (lambda d: {"edge_weight": torch.ones(d.num_edges)}, {"edge_noise": (0.1, 0.4)}, "no value for edge_weight"),
        (lambda d: {"adj_t": torch.eye(60).to_sparse()}, {}, "second copy"),
        (lambda d: {"neighbours": torch.eye(60)}, {}, "second copy"),
    ],
)
def test_uncertifiable_graphs_are_refused_before_training(change, arguments, message):
    data = make_graph()
    data.update(change(data))
    with pytest.raises(GraphTrustError, match=message):
        fit(Plain(), data, SmoothingCertificate(**arguments))
    with pytest.raises(GraphTrustError, match=message):
        SmoothingCertificate(**arguments).certify(Plain(), data)


def test_a_cached_layer_is_refused():
    module = Plain()
    module.first.cached = True
    with pytest.raises(GraphTrustError, match="cached=True"):
        make_trainer(SmoothingCertificate()).test(module, loader(make_graph()))


@pytest.mark.parametrize(
    "arguments", [{"edge_noise": (0, 0)}, {"edge_noise": 0.4}, {"edge_noise": (0.6, 0.6)}, {"samples": 0}, {"alpha": 1}]
)
def test_arguments(arguments):
    with pytest.raises(GraphTrustError):
        SmoothingCertificate(**arguments)


def test_structure_computed_before_the_noise_is_refused():
    with pytest.raises(GraphTrustError, match="SIGN"):
        make_trainer(SmoothingCertificate()).test(Plain(), DataLoader(OneGraph(transforms.SIGN(2))))
    module = Plain()
    module.register_buffer("adjacency", torch.eye(60))
    with pytest.raises(GraphTrustError, match="graph of its own in `adjacency`"):
        SmoothingCertificate().certify(module, make_graph())


def test_harmless_extras_are_accepted():
    class WithBatch(Plain):
        def forward(self, x, edge_index, batch):
            return super().forward(x, edge_index)

        def test_step(self, batch, batch_idx):
            pass

    def prepare(data):
        data.train_index = torch.arange(5)
        return data

    module, smoothing = WithBatch(), SmoothingCertificate(samples=30)
    module.confusion, module.example_input_array = BinaryConfusionMatrix(), (make_graph().x, make_graph().edge_index)
    dataset = OneGraph(transforms.Compose([transforms.NormalizeFeatures(), prepare]))
    with pytest.warns(GraphTrustWarning, match="prepare cannot be inspected"):
        make_trainer(smoothing).test(module, DataLoader(dataset))
    assert len(smoothing.result.labels) == 12


def test_a_model_that_cannot_vote_is_refused_before_training():
    with pytest.raises(GraphTrustError, match="two or more classes"):
        fit(Plain(classes=1), make_graph(), SmoothingCertificate())


def test_a_radius_out_of_reach_is_named_before_any_training_or_sampling():
    module, smoothing = Watching(), SmoothingCertificate(samples=100, radius=6)
    with warnings.catch_warnings(), pytest.raises(GraphTrustWarning, match=r"6 edge deletions.*at least 2,247 samples"):
        warnings.simplefilter("error", GraphTrustWarning)
        fit(module, make_graph(), smoothing)
    assert not module.seen

    # These samples would do for one node and two classes, but not for all nodes and all classes.
    calls, settings = [], {"samples": 3000, "radius": 6, "simultaneous": True, "multi_class": True}
    module.register_forward_hook(lambda *_: calls.append(1))
    with warnings.catch_warnings(), pytest.raises(GraphTrustWarning, match="3000 samples cannot certify"):
        warnings.simplefilter("error", GraphTrustWarning)
        SmoothingCertificate(**settings).certify(module, make_graph())
    assert len(calls) < 6


def test_simultaneous_confidence_divides_alpha_among_the_test_nodes():
    module, data = Plain(), make_graph()
    together, apart, divided = (
        SmoothingCertificate(samples=300, seed=0, alpha=alpha, simultaneous=simultaneous).certify(module, data)
        for alpha, simultaneous in ((0.12, True), (0.12, False), (0.01, False))
    )
    assert together.certified_ratio == divided.certified_ratio and together.mean_radius < apart.mean_radius
    assert "0.88 for all test nodes together" in together.statement and "each node separately" in apart.statement


def test_joint_budgets_and_the_heat_map():
    module, data, budget = Plain(), make_graph(), {"edge_deletions": 1, "feature_deletions": 2}
    smoothing = SmoothingCertificate((0, 0.5), (0.02, 0.6), samples=500, seed=0, radius=budget)
    fit(module, data, smoothing, epochs=20)
    result = smoothing.certify(module, data)
    section = json.loads(json.dumps(result.to_dict()))
    heat, curves = section["heat_map"], section["curves"]
    assert (heat["rows"], heat["columns"]) == ("feature_deletions", "edge_deletions")
    for name in ("certified_accuracy", "certified_ratio"):
        assert heat[name][0] == list(curves["edge_deletions"][name].values())
        assert [row[0] for row in heat[name]] == list(curves["feature_deletions"][name].values())
        assert 0 < section["requested"][name] == heat[name][2][1] < heat[name][0][1]
    assert not result.withstands(edge_additions=1).any()
    assert SmoothingCertificate(**section["settings"]).certify(module, data).heat_map == result.heat_map
    with pytest.raises(GraphTrustError, match="says nothing of 'feature_changes'"):
        result.withstands(feature_changes=1)


def test_a_sampling_datamodule_trains_on_noisy_batches_and_is_certified_whole():
    class Degrees(NodeClassifier):
        def training_step(self, batch, batch_idx):
            shares.append(batch[FULL_DEGREE].sum() / data.edge_index[1].bincount()[batch.n_id].sum())
            return super().training_step(batch, batch_idx)

    data, shares, smoothing = make_graph(), [], SmoothingCertificate(samples=100, seed=0)
    module, datamodule = Degrees(degree_features=True), GraphDataModule(data, num_neighbors=[3, 3], batch_size=12)
    trainer = make_trainer(smoothing, limit_val_batches=0)
    trainer.fit(module, datamodule)
    trainer.test(module, datamodule, verbose=False)
    assert sum(shares) / len(shares) == pytest.approx(0.6, abs=0.05)
    assert torch.equal(smoothing.result.votes.shares, smoothing.predict(module, data).shares[data.test_mask])


def test_figures_are_logged_unless_the_model_is_private():
    for private in (False, True):
        module, logger = NodeClassifier(8, 3), CSVLogger(f"logs{private}")
        module.private, logged = private, {}
        logger.log_metrics = lambda metrics, step, logged=logged: logged.update(metrics)
        make_trainer(SmoothingCertificate(samples=30), logger=logger).test(module, loader(make_graph()), verbose=False)
        assert ({"certified_accuracy_1", "certified_ratio_0", "mean_radius"} <= logged.keys()) != private


def test_the_collective_certificate_starts_from_simultaneous_grids():
    module, data = Plain(), make_graph()
    fit(module, data, SmoothingCertificate(), epochs=20)
    result = SmoothingCertificate(samples=400, seed=0, collective=True, collective_budgets=[0, 1, 2, 3, 4]).certify(
        module, data
    )
    together = SmoothingCertificate(samples=400, seed=0, simultaneous=True, baseline=False).certify(module, data)
    naive = [together.certified_ratio.get(radius, 0) for radius in range(5)]
    assert result.collective["naive_ratio"] == naive != [result.certified_ratio[radius] for radius in range(5)]
    assert result.collective["method"] == "lp" and result.baseline["accuracy"] > 0.5 and together.baseline is None


def test_the_result_says_that_self_loops_are_not_covered():
    result = SmoothingCertificate(samples=30, baseline=False).certify(Plain(), make_graph())
    assert any("self-loops" in each for each in result.not_covered)


def test_the_votes_are_secret_unless_a_seed_is_given():
    module, data = Plain(), make_graph()

    def results(**settings):
        certificate = SmoothingCertificate(feature_noise=(0.3, 0.5), samples=300, baseline=False, **settings)
        return [(torch.manual_seed(0), certificate.certify(module, data))[1] for _ in range(2)]

    first, second = results()
    assert not torch.equal(first.votes.shares, second.votes.shares) and first.settings["seed"] is None
    assert not any("seed" in each for each in first.not_covered)
    first, second = results(seed=0)
    assert torch.equal(first.votes.shares, second.votes.shares) and "seed" in first.not_covered[-1]


def test_sizes_past_the_limits_are_refused_before_any_work():
    for name in ("samples", "pre_samples"):
        with pytest.raises(GraphTrustError, match=f"{name} is 10,000,001, and the limit is 10,000,000"):
            SmoothingCertificate(**{name: 10**7 + 1})
    module = Watching()
    with pytest.raises(GraphTrustError, match=r"adds about 90,000,000 edges .* limit is 50,000,000"):
        fit(module, make_graph(30_000), SmoothingCertificate((0.1, 0.4)))
    assert not module.seen
