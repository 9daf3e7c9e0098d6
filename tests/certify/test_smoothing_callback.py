import dataclasses
import json

import pytest
import torch
from helpers import edge_set, fit, make_trainer, same_bits
from plain import OneGraph, Plain, loader, make_graph
from torch_geometric import transforms
from torch_geometric.loader import DataLoader
from torchmetrics.classification import BinaryConfusionMatrix

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import SmoothingCertificate


class Watching(Plain):
    def __init__(self):
        super().__init__()
        self.seen = []

    def training_step(self, batch, batch_idx):
        self.seen.append(edge_set(batch.edge_index))
        return super().training_step(batch, batch_idx)


def test_fit_test_and_predict_on_a_plain_module():
    data, module, smoothing = make_graph(), Plain(), SmoothingCertificate(samples=1000)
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
    with pytest.raises(GraphTrustError, match="noise would not reach it"):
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
