"""Each of these would void ε. All are refused before the first step."""

import pytest
import torch
from helpers import fit, make_trainer, weights
from lightning.pytorch.callbacks import EarlyStopping, GradientAccumulationScheduler, ModelCheckpoint
from plain import Plain, loader, make_graph
from torch import nn
from torch.nn import functional
from torch_geometric import transforms
from torch_geometric.data import InMemoryDataset
from torch_geometric.loader import DataLoader, RandomNodeLoader
from torch_geometric.nn import GCNConv, GraphNorm, LayerNorm, PairNorm

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import DifferentialPrivacy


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
        ({"gradient_clip_val": 1.0}, "gradient_clip_val"),
        ({"precision": "bf16-mixed"}, "bf16-mixed"),
        ({"epochs": -1}, "number of steps in advance"),
        ({"max_time": {"minutes": 1}}, "max_time"),
        ({"reload_dataloaders_every_n_epochs": 1}, "reads the graph once"),
    ],
)
def test_trainer_settings(settings, message):
    with pytest.raises(GraphTrustError, match=message):
        fit(Plain(), make_graph(), DifferentialPrivacy(2.0), **settings)


def test_several_devices_and_an_accumulation_schedule():
    privacy = DifferentialPrivacy(2.0)
    with pytest.raises(GraphTrustError, match="one device only"):
        privacy.setup(make_trainer(privacy, strategy="ddp", devices=2), Plain(), "fit")
    with pytest.raises(GraphTrustError, match="gradient accumulation"):
        fit(Plain(), make_graph(), privacy, GradientAccumulationScheduler({1: 2}))


class OneGraph(InMemoryDataset):
    def __init__(self, transform):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate([make_graph()])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader([make_graph()] * 2, batch_size=2), "one whole PyG Data graph"),
        (lambda: DataLoader([make_graph()] * 2), "one whole PyG Data graph"),
        (lambda: RandomNodeLoader(make_graph(), num_parts=1), "one whole PyG Data graph"),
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
    unmarked = loader(changed(make_graph(), train_mask=None))
    with pytest.raises(GraphTrustError, match="monitors `val_loss`"):
        make_trainer(DifferentialPrivacy(2.0), steering("val_loss")).fit(Plain(), loader(make_graph()), unmarked)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (LogsLoss, "logs train_loss"),
        (lambda: Between(nn.LayerNorm(8)), "one pass per subgraph"),
        (lambda: Between(lambda h: h + torch.randn_like(h)), "random numbers outside dropout"),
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
