"""ε covers nothing that reaches the module apart from its private steps, so such things must be declared."""

import copy
import time

import pytest
import torch
from helpers import fit, make_trainer
from plain import Plain, PlainData, loader, make_graph
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT, GIN, MLP, GraphSAGE

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, TrustReport
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.privacy.pretraining import fits_data, trained_parameter


def private(**settings):
    return DifferentialPrivacy(noise_multiplier=1, **settings)


def overriding(**methods):
    return type("Module", (Plain,), methods)()


@pytest.mark.parametrize("arch", ["gcn", "sage", "mlp", "linear"])
def test_weights_that_were_trained_before_are_refused_unless_declared(arch):
    fit(trained := NodeClassifier(arch=arch), make_graph(), epochs=10).save_checkpoint("plain.ckpt")
    for module in (trained, copy.deepcopy(trained), NodeClassifier.load_from_checkpoint("plain.ckpt")):
        with pytest.raises(GraphTrustError, match="trained or loaded before"):
            fit(module, make_graph(), privacy := private())
        assert privacy.result is None
    fit(module, make_graph(), privacy := private(independent_weights=True), epochs=1)
    assert privacy.result.steps == 1


class HandWritten(Plain):
    def __init__(self):
        super().__init__()
        del self.first, self.second
        self.matrix = nn.Parameter(nn.init.xavier_uniform_(torch.empty(8, 3)))

    def forward(self, x, edge_index):
        return x @ self.matrix


def test_weights_that_fit_the_data_are_refused_whatever_their_layers():
    fit(trained := HandWritten(), make_graph(), epochs=30)
    with pytest.raises(GraphTrustError, match="trained or loaded before"):
        fit(copy.deepcopy(trained), make_graph(), private())
    data = make_graph()
    for _ in range(100):
        assert not fits_data(HandWritten(), lambda module: float(module.loss(data, data.train_mask)))


def test_a_callback_goes_on_with_its_own_weights_only():
    fit(module := Plain(), make_graph(), privacy := private(), epochs=1)
    fit(module, make_graph(), privacy, epochs=1)
    fit(other := Plain(), make_graph(), epochs=1)
    module.load_state_dict(other.state_dict())
    with pytest.raises(GraphTrustError, match="trained or loaded before"):
        fit(module, make_graph(), privacy)
    assert privacy.result.steps == 2


def test_a_late_report_gives_epsilon_only_to_the_weights_of_the_private_fit():
    fit(module := Plain(), make_graph(), privacy := private(), epochs=1)
    for is_private in (True, False):
        trainer = make_trainer(privacy, report := TrustReport())
        trainer.test(module, loader(make_graph()), verbose=False)
        trainer.save_checkpoint("model.ckpt")
        assert report.result["privacy"].get("stale", False) != is_private
        assert ("DifferentialPrivacy" in torch.load("model.ckpt", weights_only=True)["callbacks"]) == is_private
        fit(module, make_graph(), epochs=1)


@pytest.mark.parametrize(
    "initialise",
    [nn.init.xavier_uniform_, nn.init.kaiming_normal_, nn.init.orthogonal_, nn.init.trunc_normal_, nn.init.eye_, None],
)
def test_no_ordinary_initialisation_counts_as_training(initialise):
    nets = [GAT(300, 16, 2, 3), GIN(300, 16, 2, 3), GraphSAGE(-1, 16, 2), MLP([300, 64, 3]), nn.LSTM(40, 40)]
    module = nn.ModuleList([*nets, nn.Linear(300, 200), nn.Linear(2, 2), nn.LayerNorm(4)])
    for parameter in module.parameters():
        if initialise and not nn.parameter.is_lazy(parameter) and parameter.dim() == 2:
            initialise(parameter)
    nets[1].reset_parameters()
    assert trained_parameter(module) is None


def test_a_trained_matrix_is_recognised_without_any_bias():
    layer, data = nn.Linear(2000, 3, bias=False), make_graph(features=2000)
    optimizer = torch.optim.Adam(layer.parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        nn.functional.cross_entropy(layer(data.x), data.y).backward()
        optimizer.step()
    assert trained_parameter(copy.deepcopy(layer)) == "weight"


def scaled(by):
    return lambda self, batch, mask: Plain.loss(self, batch, mask) * by(self, batch)


def with_constant():
    module = Plain()
    module.scale = torch.rand(8)
    return module


def with_prototypes():
    module = Plain()
    module.prototypes = nn.Parameter(make_graph().x[:4].clone())
    return module


class Counted(PlainData):
    size = 36

    def train_dataloader(self):
        return loader(make_graph().update({"count": 36}))


def scheduled(make_rate, **methods):
    def configure_optimizers(self):
        optimizer = Plain.configure_optimizers(self)
        return [optimizer], [LambdaLR(optimizer, make_rate(self))]

    return overriding(configure_optimizers=configure_optimizers, **methods)


def count(self, stage):
    self.total = self.trainer.datamodule.size


DOUBTFUL = {
    "holds `scale`": with_constant,
    "holds the features": with_prototypes,
    "hook has changed": lambda: overriding(on_fit_start=lambda s: s.first.lin.reset_parameters()),
    "reads `total`": lambda: overriding(setup=count, loss=scaled(lambda s, b: s.total)),
    "reads `hparams\\['lr'": lambda: overriding(setup=lambda s, stage: s.hparams.update(lr=1 / 36)),
    "reads `_config\\['w'": lambda: overriding(
        setup=lambda s, stage: setattr(s, "_config", {"w": [0.4]}), loss=scaled(lambda s, b: s._config["w"][0])
    ),
    "reads `count`": lambda: overriding(loss=scaled(lambda s, b: b["count"])),
    "step reads trainer.datamodule.size": lambda: overriding(loss=scaled(lambda s, b: s.trainer.datamodule.size)),
    "schedule reads trainer.datamodule.size": lambda: scheduled(lambda s: lambda t: 1 / s.trainer.datamodule.size),
    "schedule reads trainer.datamodule.train_dataloader": lambda: scheduled(
        lambda s: lambda t: 1 / len(s.trainer.datamodule.train_dataloader())
    ),
    "Training reads `total`": lambda: scheduled(lambda s: lambda t: 1 / s.total, setup=count),
}


@pytest.mark.filterwarnings("ignore:The guarantee holds only if the graph")
@pytest.mark.parametrize("message", DOUBTFUL)
def test_what_may_come_from_the_data_is_refused_unless_declared(message):
    with pytest.raises(GraphTrustError, match=f"{message}.*independent_weights=True"):
        make_trainer(private()).fit(DOUBTFUL[message](), Counted())
    make_trainer(privacy := private(independent_weights=True), epochs=1).fit(DOUBTFUL[message](), Counted())
    assert privacy.result.steps == 1


def test_numbers_that_training_does_not_read_need_no_declaration():
    module = overriding(setup=count, on_train_start=lambda self: setattr(self, "began", time.time()))
    make_trainer(privacy := private(), epochs=1).fit(module, Counted())
    assert privacy.result.steps == 1


class Snapshots(PlainData):
    def train_dataloader(self):
        return DataLoader([make_graph(seed=seed) for seed in range(3)])


@pytest.mark.parametrize(
    "length",
    [
        lambda trainer: len(trainer.datamodule.train_dataloader()),
        lambda trainer: trainer.estimated_stepping_batches // 2 * len(trainer.train_dataloader),
    ],
)
def test_a_schedule_sees_an_epoch_of_one_step(length):
    trainer, seen = make_trainer(private(), epochs=2), []
    trainer.fit(scheduled(lambda s: seen.append(length(s.trainer)) or (lambda step: 1)), Snapshots())
    assert seen == [1] and len(trainer.datamodule.train_dataloader()) == 3


def test_a_schedule_cannot_count_the_loaders_data_set():
    module = scheduled(lambda s: s.trainer.datamodule.train_dataloader().dataset)
    with pytest.raises(GraphTrustError, match="`dataset`, which is private"):
        make_trainer(private()).fit(module, Snapshots())


def test_a_class_that_only_training_nodes_have_does_not_shape_the_model():
    data = make_graph()
    data.y[:2] = 3
    make_trainer(private(), epochs=1).fit(module := NodeClassifier(), GraphDataModule(data))
    assert module.hparams["num_classes"] == 3
