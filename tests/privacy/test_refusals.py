"""Each of these would void ε. All are refused before the first step."""

from types import MethodType

import pytest
import torch
from helpers import fit, make_trainer, weights
from lightning.pytorch.callbacks import (
    EarlyStopping,
    GradientAccumulationScheduler,
    LearningRateFinder,
    ModelCheckpoint,
)
from plain import OneGraph, Plain, loader, make_graph
from torch import nn
from torch.nn import functional
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch_geometric import transforms
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, GraphNorm, LayerNorm, PairNorm
from torchmetrics import MeanMetric

from lightning_graphtrust import GraphTrustError, GraphTrustWarning, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, PageRankCertificate


class Between(Plain):
    """Applies a layer or a function to the hidden features."""

    def __init__(self, middle):
        super().__init__()
        self.middle = middle

    def forward(self, x, edge_index):
        return self.second(self.middle(self.first(x, edge_index)), edge_index)


class OwnLoss(Plain):
    def __init__(self, criterion):
        super().__init__()
        self.criterion = criterion

    def loss(self, batch, mask):
        return self.criterion(self(batch.x, batch.edge_index)[mask], batch.y[mask])


class RunningMean(nn.Module):
    def __init__(self, as_buffer):
        super().__init__()
        if as_buffer:
            self.register_buffer("mean", torch.zeros(8))
        else:
            self.mean = torch.zeros(8)

    def forward(self, h):
        previous = self.mean
        if self.training:
            self.mean = h.detach().mean(0)
        return h - previous


class Gated(nn.Module):
    """Mixes nodes through a gate that starts closed, and so cannot be seen at the initial weights."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))

    def forward(self, h):
        return h + self.first * self.second * h.mean(0)


def reseeding(h):
    torch.manual_seed(0)
    return h * torch.rand_like(h)


def changed(module, **attributes):
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def overriding(**methods):
    return type("Module", (Plain,), methods)()


MODULES = {
    "batch norm": (lambda: Between(nn.BatchNorm1d(8, affine=False)), "normalises over the whole batch"),
    "graph norm": (lambda: Between(GraphNorm(8)), "normalises over the whole batch"),
    "pair norm": (lambda: Between(PairNorm()), "normalises over the whole batch"),
    "graph layer norm": (lambda: Between(LayerNorm(8)), "normalises over the whole batch"),
    "centring": (lambda: Between(lambda h: h - h.mean(0)), "not the total"),
    "faint centring": (lambda: Between(lambda h: h - 1e-5 * h.detach().mean(0)), "not the total"),
    "closed gate": (lambda: Between(Gated()), "not the total"),
    "node count": (lambda: Between(lambda h: h / len(h)), "not the total"),
    "seeded noise": (lambda: Between(reseeding), "not the total"),
    "running buffer": (lambda: Between(RunningMean(as_buffer=True)), "changes `middle.mean`"),
    "running attribute": (lambda: Between(RunningMean(as_buffer=False)), "earlier batches"),
    "cached": (lambda: changed(Plain(), first=GCNConv(8, 8, cached=True)), "cached=True"),
    "own graph": (lambda: changed(Plain(), data=make_graph()), "graph of its own"),
    "class weights": (lambda: OwnLoss(nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]))), "not the total"),
    "ignored class": (lambda: OwnLoss(nn.CrossEntropyLoss(ignore_index=2)), "not the total"),
    "clamped loss": (lambda: OwnLoss(lambda z, y: functional.cross_entropy(z, y).clamp(max=5)), "not the total"),
    "summed loss": (lambda: OwnLoss(nn.CrossEntropyLoss(reduction="sum")), 'Pass loss_reduction="sum"'),
    "global graph": (
        lambda: overriding(training_step=lambda self, b, i: Plain.training_step(self, make_graph(), i)),
        "same gradient on different batches",
    ),
    "statistics from a hook": (
        lambda: overriding(setup=lambda self, stage: self.register_buffer("mean", make_graph().x.mean(0))),
        "A hook has set `mean`",
    ),
    "loss swapped by a hook": (
        lambda: overriding(
            on_train_epoch_start=lambda self: changed(
                self, loss=MethodType(lambda s, b, m: Plain.loss(s, b, m) ** 2, self)
            )
        ),
        "not the total",
    ),
    "hand-stepped plateau": (
        lambda: overriding(
            on_fit_start=lambda self: changed(self, plateau=ReduceLROnPlateau(self.configure_optimizers()))
        ),
        "stepped by hand",
    ),
    "manual": (lambda: changed(Plain(), automatic_optimization=False), "manual optimisation"),
    "lbfgs": (lambda: overriding(configure_optimizers=lambda self: torch.optim.LBFGS(self.parameters())), "LBFGS"),
    "backward": (lambda: overriding(backward=lambda self, loss: loss.backward()), "custom backward"),
    "transfer hook": (
        lambda: overriding(on_after_batch_transfer=lambda self, b, i: changed(b, x=b.x - b.x.mean(0))),
        "differs from the loader's graph",
    ),
}


@pytest.mark.parametrize("case", MODULES)
def test_modules(case):
    make, message = MODULES[case]
    module, privacy = make(), DifferentialPrivacy(noise_multiplier=1)
    before = weights(module)
    with pytest.raises(GraphTrustError, match=message):
        fit(module, make_graph(), privacy)
    assert torch.equal(weights(module), before) and privacy.result is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"accumulate_grad_batches": 2}, "gradient accumulation"),
        ({"precision": "bf16-mixed"}, "bf16-mixed"),
        ({"epochs": -1}, "number of steps in advance"),
        ({"max_time": {"minutes": 1}}, "max_time"),
        ({"reload_dataloaders_every_n_epochs": 1}, "reads the graph once"),
    ],
)
def test_trainer_settings(settings, message):
    with pytest.raises(GraphTrustError, match=message):
        fit(Plain(), make_graph(), DifferentialPrivacy(2.0), **settings)


def test_an_accumulation_schedule_and_a_tuner():
    privacy = DifferentialPrivacy(2.0)
    with pytest.raises(GraphTrustError, match="gradient accumulation"):
        fit(Plain(), make_graph(), privacy, GradientAccumulationScheduler({1: 2}))
    with pytest.raises(GraphTrustError, match="finder"):
        fit(Plain(), make_graph(), LearningRateFinder(), privacy)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader([make_graph(ids=False)] * 2, batch_size=2), "one whole PyG Data graph"),
        (lambda: DataLoader([make_graph(ids=False)] * 2), "one whole PyG Data graph"),
        (lambda: DataLoader(OneGraph(transforms.NormalizeFeatures())), "subtracts a minimum"),
        (lambda: DataLoader(OneGraph(transforms.Compose([transforms.LocalDegreeProfile()]))), "LocalDegreeProfile"),
        (lambda: DataLoader(OneGraph(transforms.LargestConnectedComponents())), "LargestConnectedComponents"),
        (lambda: loader(changed(make_graph(), x=torch.full((60, 8), torch.inf))), "NaN or infinite"),
        (lambda: loader(changed(make_graph(), train_mask=None)), "needs `train_mask`"),
    ],
)
def test_loaders(make, message):
    with pytest.raises(GraphTrustError, match=message):
        make_trainer(DifferentialPrivacy(2.0)).fit(Plain(), make())


class LogsLoss(Plain):
    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        self.log("train_loss", loss, batch_size=1)
        return loss


@pytest.mark.parametrize("steering", [EarlyStopping, lambda metric: ModelCheckpoint(monitor=metric)])
def test_steering_by_training_nodes(steering):
    with pytest.raises(GraphTrustError, match="monitors `train_loss`"):
        fit(LogsLoss(), make_graph(), DifferentialPrivacy(2.0), steering("train_loss"), validate=True)
    unmarked = loader(changed(make_graph(ids=False), train_mask=None))
    with pytest.raises(GraphTrustError, match="monitors `val_loss`"):
        make_trainer(DifferentialPrivacy(2.0), steering("val_loss")).fit(Plain(), loader(make_graph()), unmarked)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (LogsLoss, "logs train_loss"),
        (lambda: Between(nn.PReLU(8)), "one pass per subgraph"),
        (lambda: Between(lambda h: h + torch.randn_like(h)), "random numbers outside dropout"),
        (lambda: Between(lambda h: h - h.mean(0) if torch.rand(()) < 1e-9 else h), "random numbers outside dropout"),
        (lambda: overriding(loss=lambda s, b, m: Plain.loss(s, b, m) ** (1 + s.current_epoch)), "reads the epoch"),
        (lambda: overriding(on_train_epoch_end=lambda self: self.log("total", 1.0)), "logs total"),
    ],
)
def test_what_is_sound_runs_with_a_notice(make, message):
    privacy = DifferentialPrivacy(2.0)
    with pytest.warns(GraphTrustWarning, match=message):
        fit(make(), make_graph(), privacy, epochs=1)
    assert privacy.result.steps == 1


def test_a_parameter_used_outside_its_layer_falls_back_to_the_loop():
    def loss(self, batch, mask):
        return Plain.loss(self, batch, mask) + self.first.lin.weight.square().sum()

    with pytest.warns(GraphTrustWarning, match=r"does not reproduce the gradient"):
        fit(overriding(loss=loss), make_graph(), DifferentialPrivacy(2.0), epochs=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"epsilon": 1, "noise_multiplier": 1},
        {"epsilon": -1},
        {"epsilon": float("nan")},
        {"noise_multiplier": 0},
        {"epsilon": 1, "delta": 0},
        {"epsilon": 3, "max_epsilon": 2},
        {"epsilon": 1, "num_splits": 0},
        {"epsilon": 1, "sample_rate": 2},
    ],
)
def test_arguments(arguments):
    with pytest.raises(GraphTrustError):
        DifferentialPrivacy(**arguments)


def test_a_module_that_starts_mixing_later_is_stopped_before_that_step():
    class Ramps(Plain):
        power = 1

        def on_train_epoch_start(self):
            self.power = 1 + (self.current_epoch >= 2)

        def loss(self, batch, mask):
            return super().loss(batch, mask) ** self.power

    privacy = DifferentialPrivacy(2.0)
    with pytest.raises(GraphTrustError, match="not the total"):
        fit(Ramps(), make_graph(), privacy, epochs=5)
    assert [steps for *_, steps in privacy.state_dict()["ledger"]] == [2]


@pytest.mark.parametrize("hook", ["on_train_end", "on_fit_end"])
def test_a_statistic_that_is_stored_after_the_last_step(hook):
    module = overriding(**{hook: lambda self: self.register_buffer("centre", make_graph().x.mean(0))})
    with pytest.raises(GraphTrustError, match="A hook has set `centre`"):
        fit(module, make_graph(), DifferentialPrivacy(2.0), epochs=1)


class SharesAMetric(Plain):
    def __init__(self):
        super().__init__()
        self.mean_loss = MeanMetric()

    def loss(self, batch, mask):
        self.mean_loss.update(loss := super().loss(batch, mask))
        return loss

    def validation_step(self, batch, batch_idx):
        self.loss(batch, batch.val_mask)
        self.log("val_loss", self.mean_loss)


@pytest.mark.parametrize(
    "make",
    [SharesAMetric, lambda: overriding(validation_step=lambda s, b, i: Plain.validation_step(s, make_graph(), i))],
)
def test_a_validation_metric_that_sees_training_nodes_cannot_steer(make):
    with pytest.raises(GraphTrustError, match="monitors `val_loss`"):
        fit(make(), make_graph(), DifferentialPrivacy(2.0), EarlyStopping("val_loss"), validate=True)


@pytest.mark.parametrize("reverse", [False, True])
def test_robust_pagerank_training_and_label_propagation(reverse):
    callbacks = [DifferentialPrivacy(2.0), PageRankCertificate(robust_loss="rce")]
    with pytest.raises(GraphTrustError, match="cannot be private"):
        fit(NodeClassifier(arch="ppnp"), make_graph(), *(callbacks[::-1] if reverse else callbacks))
    with pytest.raises(GraphTrustError, match="label propagation"):
        fit(NodeClassifier(arch="label_propagation"), make_graph(), DifferentialPrivacy(2.0))
