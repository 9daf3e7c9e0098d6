"""Inputs on which people have reported Opacus to fail. Each test names its report."""

import warnings

import pytest
import torch
from helpers import Recorder, fit, make_trainer, weights
from lightning.pytorch import LightningModule
from plain import Plain, loader, make_graph
from torch import nn
from torch.nn import functional
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_add_pool

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import DifferentialPrivacy


@pytest.fixture
def single_pass_only():
    with warnings.catch_warnings():
        warnings.simplefilter("error", GraphTrustWarning)
        yield


class ThreeLayers(Plain):
    def __init__(self):
        super().__init__()
        self.middle = GCNConv(8, 8)

    def forward(self, x, edge_index):
        return self.second(self.middle(self.first(x, edge_index).relu(), edge_index).relu(), edge_index)


def test_three_gcn_layers_train(no_noise, single_pass_only):
    """https://github.com/meta-pytorch/opacus/issues/588: validation passes, and the backward pass crashes."""
    module, data = ThreeLayers(), make_graph()
    before = module.loss(data, data.train_mask)
    fit(module, data, DifferentialPrivacy(8.0, num_splits=3), epochs=15)
    assert module.loss(data, data.train_mask) < 0.7 * before


def test_every_layer_of_a_lightning_module_gets_a_gradient(no_noise, single_pass_only):
    """https://github.com/meta-pytorch/opacus/issues/147: layers are reported as having no gradients."""
    module = ThreeLayers()
    before = [parameter.detach().clone() for parameter in module.parameters()]
    fit(module, make_graph(), DifferentialPrivacy(8.0), epochs=1)
    assert not any(map(torch.equal, before, module.parameters()))


def test_huge_noise_ruins_the_model():
    """https://github.com/meta-pytorch/opacus/issues/313: a Lightning example stays accurate at multiplier 1000."""

    def accuracy(multiplier):
        module, data = Plain(features=40, classes=20, dropout=0.0), make_graph(400, 40, 20)
        trainer = fit(module, data, DifferentialPrivacy(noise_multiplier=multiplier), epochs=40)
        return trainer.test(module, loader(data), verbose=False)[0]["test_accuracy"]

    assert accuracy(1000) < 0.35 < 0.6 < accuracy(0.1)


class NodesThenGraphs(LightningModule):
    def __init__(self):
        super().__init__()
        self.per_node, self.per_graph = nn.Linear(8, 4), nn.Linear(4, 3)

    def training_step(self, batch, batch_idx=0):
        return functional.cross_entropy(self.per_graph(global_add_pool(self.per_node(batch.x), batch.batch)), batch.y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


def test_layers_with_300_and_50_rows(no_noise, single_pass_only):
    """https://discuss.pytorch.org/t/dpoptimizer-filter-parameters-to-add-noise-to/164027: they cannot be stacked."""
    masks = dict.fromkeys(("train_mask", "val_mask", "test_mask"))
    graphs = [make_graph(6, seed=n).update({"y": torch.tensor([n % 3]), **masks}) for n in range(50)]
    module = NodesThenGraphs()
    expected = weights(module)
    for batch in DataLoader(graphs):
        gradient = torch.cat(
            [g.flatten() for g in torch.autograd.grad(module.training_step(batch), module.parameters())]
        )
        expected -= gradient * min(1, 1 / gradient.norm()) / 50
    make_trainer(DifferentialPrivacy(8.0, denominator=50), epochs=1).fit(module, DataLoader(graphs, batch_size=50))
    torch.testing.assert_close(weights(module), expected, rtol=0, atol=1e-6)


def test_a_second_optimizer_is_refused_and_not_left_without_noise():
    """https://github.com/meta-pytorch/opacus/issues/524: the proposed callback handles only one optimizer."""

    class TwoOptimizers(Plain):
        def configure_optimizers(self):
            return [torch.optim.SGD(layer.parameters(), lr=0.1) for layer in (self.first, self.second)]

    module = TwoOptimizers()
    module.automatic_optimization, before = False, weights(module)
    with pytest.raises(GraphTrustError, match="one optimizer"):
        fit(module, make_graph(), DifferentialPrivacy(8.0))
    assert torch.equal(weights(module), before)


@pytest.mark.parametrize("unit", ["node", "graph"])
def test_an_empty_draw_of_nested_records_is_a_noisy_accounted_step(unit):
    """https://github.com/meta-pytorch/opacus/issues/534: an empty Poisson batch of nested records crashes."""
    if unit == "node":
        module, data = Plain(), [make_graph().update({"node_record": [{"name": "a", "tags": [1]}] * 60})]
    else:
        record = {"y": torch.tensor([0]), "train_mask": None, "record": {"name": "a", "size": torch.ones(2)}}
        module, data = NodesThenGraphs(), [make_graph(6).update(record) for _ in range(3)]
    privacy, recorder = DifferentialPrivacy(noise_multiplier=1, sample_rate=1e-12, denominator=1), Recorder()
    make_trainer(privacy, recorder, epochs=2).fit(module, DataLoader(data))
    assert privacy.result.steps == 2 and privacy.result.unit == unit
    assert (recorder.weights[0] != recorder.weights[1]).all() and weights(module).isfinite().all()
